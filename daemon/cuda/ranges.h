#pragma once

#include <memory>

#include "daemon/cuda/ledger.h"
#include "daemon/cuda/machine.h"
#include "daemon/worker/tenant.h"
#include "protocol/range_map.h"

namespace calrun::worker::cuda {

struct Range {
  enum Kind { kAllocated, kPooled, kOfGraph, kReserved, kPinned, kOpened, kGlobal };

  Kind kind;
  CUdeviceptr start;
  size_t size;
  // Gives the memory back when its last holder lets go.
  std::shared_ptr<void> hold = {};
  // The context, module or library with which it goes, if any.
  Ledger::Key owner = {};
  Device* device = nullptr;
  // How often the client has opened its IPC handle.
  size_t opened = 0;
  Tenant::Charge charge = {};
  // It has nothing to it but its size, so it may go to the cache. `uses` counts how often it has come from there.
  bool is_reusable = false;
  uint64_t uses = 0;
};

// The addresses that one client may name in a call. Any other could be a neighbour's, or the worker's own memory.
// For the session's thread only.
class Ranges {
 public:
  void add(Range range);
  // The range that has this address, or null.
  Range* find(CUdeviceptr address_untrusted) { return ranges_.find(address_untrusted); }
  // The range of this kind that starts here. Throws CUDA_ERROR_INVALID_VALUE.
  Range& starting_at(CUdeviceptr address_untrusted, std::initializer_list<Range::Kind> kinds);
  // Throws CUDA_ERROR_INVALID_VALUE unless all these bytes are the client's.
  void check(CUdeviceptr address_untrusted, size_t size_untrusted);
  void forbid_reuse(CUdeviceptr address_untrusted) {
    if (Range* range = find(address_untrusted)) range->is_reusable = false;
  }
  void erase(CUdeviceptr start) { ranges_.erase(start); }
  void erase_owned_by(Ledger::Key owner);
  size_t size() const { return ranges_.size(); }
  template <class Visit>
  void for_each(const Visit& visit) const {
    ranges_.for_each(visit);
  }
  void clear() { ranges_.clear(); }

  // The last that was added, once.
  Trailer take_newest() { return std::exchange(newest_, {}); }

 private:
  RangeMap<Range> ranges_;
  Trailer newest_;
};

}  // namespace calrun::worker::cuda
