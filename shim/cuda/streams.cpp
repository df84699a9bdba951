#include "shim/cuda/host_functions.h"
#include "shim/cuda/marshallers.h"

namespace calrun::shim::cuda {

CUresult manual::cuStreamCreate(CUstream* stream, unsigned flags) {
  return forward::cuStreamCreateWithPriority(stream, flags, 0);
}

CUresult manual::cuStreamGetCtx_v2(CUstream stream, CUcontext* context, CUgreenCtx* green_context) {
  CUcontext found = nullptr;
  check(forward::cuStreamGetCtx(stream, &found));
  set_if_given(context, found);
  set_if_given(green_context, nullptr);
  return CUDA_SUCCESS;
}

CUresult manual::cuStreamSynchronize(CUstream stream) { return Client::get().await_stream(stream); }

CUresult manual::cuLaunchHostFunc(CUstream stream, CUhostFn function, void* data) {
  HostFunctions::get().enqueue(stream, host_function(function, data));
  return CUDA_SUCCESS;
}

CUresult manual::cuStreamAddCallback(CUstream stream, CUstreamCallback callback, void* data, unsigned flags) {
  Client& client = Client::get();
  require(callback != nullptr && flags == 0);
  // The query spoils the capture, as this call does.
  if (is_capturing(stream)) return forward::cuStreamQuery(stream);
  HostFunctions::get().enqueue(stream, {.call = [=](CUresult status) { callback(stream, status, data); },
                                        .earlier_work = client.watch(Wait::kStaging, Thread::get().resolve(stream))});
  return CUDA_SUCCESS;
}

}  // namespace calrun::shim::cuda
