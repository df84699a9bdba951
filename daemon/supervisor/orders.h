#pragma once

// `calrun --suspend` and `--resume`. An order goes into the slots of a process, one for each API that it uses, and
// holds for all of them or for none.

#include "daemon/supervisor/peer.h"

namespace calrun::supervisor {

struct Order {
  pid_t client;
  // Or else it resumes.
  bool holds;
};

// Throws Error if that is no client.
void give_order(const Order& order, policy::Page& page, const Peers& peers);

// Nothing until all have obeyed, and then their remarks. Throws Error with the reason if one has refused.
std::optional<std::string> outcome_of(const Order& order, policy::Page& page, const Peers& peers);

}  // namespace calrun::supervisor
