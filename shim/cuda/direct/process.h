#pragma once

#include "generated/cuda/routes.h"
#include "protocol/cuda/pool_charges.h"
#include "shim/core/per_process.h"
#include "shim/cuda/direct/checkpoints.h"
#include "shim/direct/client.h"

namespace calrun::shim::cuda {

// What calrun keeps of a direct CUDA process. Any thread may use it.
class DirectProcess : public DirectClient {
 public:
  // Null until the driver has started. A call is then the driver's alone to refuse.
  static DirectProcess* if_started() {
    DirectProcess* process = if_running();
    return process != nullptr ? process : adopt();
  }
  // Likewise, and throws after an eviction.
  static DirectProcess* if_allowed() {
    DirectProcess* process = if_started();
    if (process != nullptr) process->require_not_evicted();
    return process;
  }

  DirectProcess() : DirectClient(router()) {}
  // Null unless the driver has started through calrun.
  static DirectProcess* if_running() {
    DirectProcess* process = PerProcess<DirectProcess>::find();
    return process != nullptr && process->is_started_.load(std::memory_order_acquire) ? process : nullptr;
  }

  // For cuInit.
  CUresult start(VendorCall<CUresult> start_driver);

  // Null for an ordinal that the driver will reject.
  SharedDevice* device(CUdevice ordinal) const {
    return static_cast<size_t>(ordinal) < devices.size() ? devices[ordinal] : nullptr;
  }

  std::vector<SharedDevice*> devices;
  // The owner of each is its context.
  Charges allocations;
  Charges arrays;
  PoolCharges pools{PoolCalls(vendor), tenant, [this](CUdevice ordinal) { return device(ordinal); }};
  std::atomic<int> captures{0};
  // Why the driver cannot suspend it, or null.
  std::atomic<const char*> obstacle_to_checkpoint{nullptr};
  // From when the driver has started.
  std::unique_ptr<Checkpoints> checkpoints;

  // The rest is under this.
  std::mutex mutex;
  std::map<CUdevice, CUcontext> primaries;
  std::map<CUcontext, size_t> attachments;
  // Physical memory lasts while it has a reference or a mapping.
  std::multimap<CUmemGenericAllocationHandle, Charge> references;
  std::map<CUdeviceptr, Charge> mappings;

 private:
  [[gnu::cold]] static DirectProcess* adopt();
  std::optional<std::string> choose_mask();
  void check_mps() const;

  std::mutex starting_;
  std::atomic<bool> is_started_{false};
};

// CU_DEVICE_INVALID without a current context.
inline CUdevice current_device() {
  CUdevice device = CU_DEVICE_INVALID;
  return vendor.cuCtxGetDevice(&device) == CUDA_SUCCESS ? device : CU_DEVICE_INVALID;
}

// As calls with the legacy default stream know it.
inline CUstream spelled_out(CUstream stream) {
  return stream == nullptr && TwinScope::is_open ? CU_STREAM_PER_THREAD : stream;
}

// Also if the driver cannot say.
inline bool may_be_capturing(CUstream stream) {
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  return vendor.cuStreamIsCapturing(stream, &status) != CUDA_SUCCESS || status != CU_STREAM_CAPTURE_STATUS_NONE;
}

}  // namespace calrun::shim::cuda
