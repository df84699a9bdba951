#pragma once

#include <deque>

#include "daemon/cuda/context.h"
#include "daemon/worker/object_table.h"

namespace calrun::worker::cuda {

// The newest values that a client's streams wait for in memory. If the client goes, nobody will write them, and since
// a free waits for the whole context, no neighbour's memory would ever be freed again.
class AwaitedValues {
 public:
  void add(CUdeviceptr address, uint64_t value, unsigned flags, bool is_wide);
  void add(std::span<const CUstreamBatchMemOpParams> operations);
  // Meets each wait in turn, unless another client has its memory too, and would take the write for a result.
  void meet_all(Context& context, ObjectTable& objects) const;

 private:
  struct Write {
    CUdeviceptr address;
    uint64_t value;
    bool is_wide;
  };

  std::deque<Write> writes_;
};

}  // namespace calrun::worker::cuda
