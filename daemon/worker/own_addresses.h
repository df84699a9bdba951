#pragma once
#include <cstdint>

// Device and pinned memory have one address in the worker and in its client, so that must be free in both. Linux gives
// every process its mappings from the same range, at a random depth or, under a debugger, at the very same place.

namespace calrun::worker {

// Makes all later mappings of this process lie beyond that range. It costs addresses and no memory, so it does nothing
// if addresses are limited. Call it before there are threads.
void move_away_from_clients_addresses();

// Whether this address lies in what the worker had mapped before that, where a client may have memory too.
bool is_early_memory(uint64_t address);
// If not, that is sure to be so.
bool has_random_addresses();

}  // namespace calrun::worker
