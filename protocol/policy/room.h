#pragma once

// Who gets a device's memory when not all of it fits. Clients that want room stand in a line, and the first of them
// asks oversubscribers to yield: idle ones at once, the longest idle first, and busy ones when their time slice is
// over.

#include <map>

#include "protocol/policy/page.h"

namespace calrun::policy {

// Bytes, by the index of a device in the page.
using RoomNeeded = std::map<size_t, uint64_t>;

enum class Room { kIsThere, kWillCome, kOutOfReach };

// By the accounts. A driver may have less.
uint64_t room_on(Page& page, size_t device);

// One client's place in that line.
class PlaceInLine {
 public:
  PlaceInLine(Page& page, ClientRecord& client);
  PlaceInLine(const PlaceInLine&) = delete;
  PlaceInLine& operator=(const PlaceInLine&) = delete;
  ~PlaceInLine() { leave(); }

  // Call it every few milliseconds, or the place is lost.
  Room ask(const RoomNeeded& needed);
  // The next ask() starts at the end of the line.
  void leave();

 private:
  bool is_first() const;
  Room ask_on(size_t device, uint64_t bytes);

  Page& page_;
  ClientRecord& client_;
};

// How much more host memory the service's clients may take, if they are to have this share of what is allowed.
uint64_t room_on_host(Page& page, const ClientRecord& client, double share = 1);
// Whether the host could hold what the device's oversubscribers would have to put there, with these bytes more.
bool fits_on_host(Page& page, const ClientRecord& client, size_t device, uint64_t bytes);

}  // namespace calrun::policy
