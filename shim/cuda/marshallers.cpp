#include "shim/cuda/marshallers.h"

#include "generated/cuda/entries.h"
#include "shim/cuda/host_memory.h"

namespace calrun::shim::cuda {

void Call::send() {
  if (effect_ == Effect::kUnsafeInCapture) require_safe_in_capture();
  reply_ = effect_ == Effect::kAsksAboutCode ? client_.ask_once(command_) : client_.exchange(command_);
  if (effect_ == Effect::kRecordsEvents) ++client_.epochs.records;
  if (effect_ == Effect::kChangesStatuses) ++client_.epochs.everything;
  if (effect_ == Effect::kFreesMemory) ++client_.epochs.memory;
  if (effect_ == Effect::kReportsDeferred && reply_.status == CUDA_SUCCESS) reply_.status = client_.deferred_error();
}

ValidationKey key_of_stream(CUstream stream) {
  const uint64_t resolved = number_of(Thread::get().resolve(stream));
  return ValidationKey().add(resolved, Client::get().epochs.of(resolved));
}

CUresult finish_synchronous(bool touches_host_memory) {
  Client& client = Client::get();
  return touches_host_memory || client.synchronises_memory ? client.await_stream(nullptr) : CUDA_SUCCESS;
}

CUresult manual::cuTexObjectDestroy(CUtexObject texture) { return destroy_as<Texture>(texture); }
CUresult manual::cuSurfObjectDestroy(CUsurfObject surface) { return destroy_as<Surface>(surface); }

}  // namespace calrun::shim::cuda
