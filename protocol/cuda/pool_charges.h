#pragma once

// Memory pools are charged what they hold, which is more than what is allocated from them. The memory of a device's
// graphs counts as one more pool. It serves both routes, and any thread may use it.

#include <functional>
#include <map>
#include <mutex>
#include <unordered_map>

#include "protocol/cuda/wire_types.h"
#include "protocol/policy/tenant.h"

namespace calrun::cuda {

// The driver's functions, from either route's table of them.
struct PoolCalls {
#define CALRUN_POOL_CALLS(X)       \
  X(cuDeviceGetDefaultMemPool)     \
  X(cuDeviceGetGraphMemAttribute)  \
  X(cuDeviceGraphMemTrim)          \
  X(cuMemPoolGetAttribute)         \
  X(cuMemPoolTrimTo)               \
  X(cuMemFreeAsync)                \
  X(cuGraphGetNodes)               \
  X(cuGraphNodeGetType)            \
  X(cuGraphMemAllocNodeGetParams)  \
  X(cuGraphMemFreeNodeGetParams)   \
  X(cuGraphChildGraphNodeGetGraph) \
  X(cuThreadExchangeStreamCaptureMode)
#define CALRUN_TAKE(name) name = driver.name;
#define CALRUN_MEMBER(name) decltype(&::name) name;  // NOLINT(bugprone-macro-parentheses): it is a declarator
  template <class Driver>
  explicit PoolCalls(const Driver& driver){CALRUN_POOL_CALLS(CALRUN_TAKE)}

  CALRUN_POOL_CALLS(CALRUN_MEMBER)
#undef CALRUN_MEMBER
#undef CALRUN_TAKE
#undef CALRUN_POOL_CALLS
};

// While one lives, the calls that calrun makes for itself spoil no capture of the program's.
class RelaxedCapture {
 public:
  template <class Driver>
  explicit RelaxedCapture(const Driver& driver) : exchange_(driver.cuThreadExchangeStreamCaptureMode) {
    exchange_(&mode_);
  }
  RelaxedCapture(const RelaxedCapture&) = delete;
  RelaxedCapture& operator=(const RelaxedCapture&) = delete;
  ~RelaxedCapture() { exchange_(&mode_); }

 private:
  decltype(&cuThreadExchangeStreamCaptureMode) exchange_;
  CUstreamCaptureMode mode_ = CU_STREAM_CAPTURE_MODE_RELAXED;
};

class PoolCharges {
 public:
  using Charge = policy::Tenant::Charge;
  using Call = std::function<CUresult()>;
  // Null for a device of the driver's that is not the client's.
  using FindDevice = std::function<policy::SharedDevice*(CUdevice)>;

  PoolCharges(PoolCalls driver, policy::Tenant& tenant, FindDevice device)
      : driver_(driver), tenant_(tenant), device_(std::move(device)) {}

  // For any device memory. Before a refusal, the pools give back what they can.
  Charge charge(policy::SharedDevice& on, size_t bytes);

  void add(CUmemoryPool handle, CUdevice device);
  CUresult destroy(const Call& destroy, CUmemoryPool handle);
  // From a pool, or with null, for a graph on that device. `allocate` stores the address in `start`.
  CUresult allocate(const Call& allocate, const CUdeviceptr* start, size_t size, CUdevice device, CUmemoryPool handle,
                    CUstream stream = nullptr);
  // Nothing if the address is not a pool's.
  std::optional<CUresult> free(const Call& free, CUdeviceptr start);

  // A graph's memory is taken when it is launched or uploaded.
  void add_executable(CUgraphExec handle, CUgraph graph);
  void forget_executable(CUgraphExec handle);
  bool allocates(CUgraphExec handle);
  CUresult launch(const Call& launch, CUgraphExec handle);

  // Asks the driver what each holds now.
  void refresh() {
    if (has_any_.load(std::memory_order_relaxed)) refresh_all();
  }
  void note_trimmed_graphs();
  bool has_any() const { return has_any_.load(std::memory_order_relaxed); }

 private:
  struct Pool {
    // Null for graphs, and once it is destroyed.
    CUmemoryPool handle;
    CUdevice device;
    bool is_of_graphs = false;
    uint64_t used = 0;
    // The driver's figure for graphs is for all of a context's clients. This one's have taken at most this and `used`.
    uint64_t launched = 0;
    uint64_t charged = 0;
    // In pieces, so that it can change without counting twice or not at all for a moment.
    std::vector<std::pair<uint64_t, Charge>> pieces = {};
  };
  struct Allocation {
    std::shared_ptr<Pool> pool;
    size_t size;
  };
  // The most that a graph has allocated at once, on each device.
  using Peaks = std::map<CUdevice, uint64_t>;
  struct Executable {
    Peaks peaks;
    bool has_run = false;
  };

  std::shared_ptr<Pool> find(CUmemoryPool handle, CUdevice device);
  Peaks peaks_of(CUgraph graph) const;
  uint64_t held_by(const Pool& pool) const;
  void set_charge(Pool& pool, uint64_t bytes);
  void charge_at_least(Pool& pool, uint64_t bytes);
  void refresh_all();
  void trim();

  const PoolCalls driver_;
  policy::Tenant& tenant_;
  const FindDevice device_;
  std::atomic<bool> has_any_{false};
  // Recursive, because an allocation that does not fit trims them.
  std::recursive_mutex mutex_;
  // Those of graphs have their device's ordinal for a key.
  std::map<uint64_t, std::shared_ptr<Pool>> pools_;
  std::unordered_map<CUdeviceptr, Allocation> allocations_;
  std::unordered_map<CUgraphExec, Executable> executables_;
};

}  // namespace calrun::cuda
