#pragma once

#include <algorithm>
#include <cstdint>

#include "protocol/ipc/commands.h"

namespace calrun {

enum class Direction : uint64_t { kToDevice, kToHost };

// How one transfer passes through staging. On the wire, an array with a Token for each chunk follows it.
//
// Chunks use the slots of the window in rotation, and no other command of the queue comes between them. A chunk whose
// slot is not ready yet waits at a gate. The client opens the gates in order: once it has filled the slot (to the
// device) or emptied it (to the host).
struct TransferPlan {
  uint64_t id = 0;
  Direction direction = Direction::kToDevice;
  BlockRef window;
  uint64_t size = 0;
  uint64_t chunk_size = 0;
  uint64_t slots = 1;
  // Signalled when the transfer could start, which then waits at a gate. Absent if it need not.
  Token ready;
  // For a download: later commands wait at one more gate, until the client has emptied the last slot.
  uint64_t is_confirmed = 0;

  uint64_t start_of(uint64_t chunk) const { return chunk * chunk_size; }
  uint64_t size_of(uint64_t chunk) const { return std::min(chunk_size, size - start_of(chunk)); }
  uint64_t slot_of(uint64_t chunk) const { return chunk % slots * chunk_size; }
};

// Opens a transfer's next gate or, with an error, fails all that remain.
struct GateOpening {
  uint64_t transfer;
  int64_t status;
};

}  // namespace calrun
