#include "shim/cuda/forms.h"

#include "shim/cuda/host_memory.h"

namespace calrun::shim::cuda {

void Call::send() {
  if (trait_ == kUnsafeInCapture) require_safe_in_capture();
  reply_ = client_.exchange(command_);
  if (trait_ == kChangesVerdicts) ++client_.epochs.everything;
  if (trait_ == kFreesMemory) ++client_.epochs.memory;
  if (trait_ == kReportsDeferred && reply_.status == CUDA_SUCCESS) reply_.status = client_.deferred_error();
}

void Call::get_output(void* target) {
  if (reply_.payload.empty()) return;
  const Bytes value = reply_.payload.get_array();
  if (!value.empty()) std::memcpy(target, value.data(), value.size());
}

CUresult finish_synchronous(bool touches_host_memory) {
  Client& client = Client::get();
  return touches_host_memory || client.synchronises_memory ? client.await_stream(nullptr) : CUDA_SUCCESS;
}

bool is_host_memory(CUdeviceptr address) { return HostMemory::get().find(address).has_value(); }

}  // namespace calrun::shim::cuda
