#pragma once

#include <atomic>
#include <mutex>
#include <optional>
#include <vector>

#include "protocol/base/range_map.h"
#include "protocol/cuda/api.h"
#include "shim/core/connection.h"

namespace calrun::shim::cuda {

// The device memory that this process has allocated, so that calls on it are validated by rule. Any thread may use it.
class Allocations {
 public:
  struct Allocation {
    CUdeviceptr start;
    size_t size;
    CUcontext context;
    bool is_pooled = false;
    // Null for the device's current one.
    CUmemoryPool pool = nullptr;
    // Of one from a pool, as the worker knows it.
    CUstream stream = nullptr;
    bool operator==(const Allocation&) const = default;
  };

  explicit Allocations(Connection& connection) : connection_(connection) {}

  void add(const Allocation& allocation);
  std::optional<Allocation> remove(CUdeviceptr start);
  void remove_all_of(CUcontext context);
  // When a pool goes, or another becomes the current one: what is freed must then not come back.
  void remove_pooled();
  // What the driver's status can depend on, if these bytes lie within one of them.
  std::optional<uint64_t> traits_of(CUdeviceptr start, size_t size);

  // A stream may have back at once what it has freed. So such a free is held here until the next round trip or wait,
  // before which nothing shows it. False if there is no room.
  bool hold(const Allocation& freed, Bytes command);
  // One that is equal but for its start, or 0.
  CUdeviceptr reuse(Allocation wanted);
  // False if there was none.
  bool release_held() { return has_held_.load(std::memory_order_relaxed) && post_held(); }

 private:
  bool post_held();

  Connection& connection_;
  std::mutex mutex_;
  RangeMap<Allocation> live_;
  std::vector<std::pair<Allocation, std::vector<std::byte>>> held_;
  size_t held_bytes_ = 0;
  std::atomic<bool> has_held_{false};
};

}  // namespace calrun::shim::cuda
