#include <bit>

#include "shim/cuda/marshallers.h"

namespace calrun::shim::cuda {
namespace {

// The scheduling flags are hints on how to wait, and the shim waits in its own way.
unsigned accepted_flags(unsigned flags) {
  require((flags & ~unsigned{CU_CTX_FLAGS_MASK}) == 0 && std::popcount(flags & CU_CTX_SCHED_MASK) <= 1);
  if ((flags & (CU_CTX_COREDUMP_ENABLE | CU_CTX_USER_COREDUMP_ENABLE)) != 0)
    refuse("a context with core dumps of its own");
  if ((flags & CU_CTX_SYNC_MEMOPS) != 0) Client::get().synchronises_memory = true;
  return flags;
}

Context& known_context(CUcontext handle) {
  Context* context = Contexts::get().find(handle);
  require(context != nullptr, CUDA_ERROR_INVALID_CONTEXT);
  return *context;
}

}  // namespace

CUresult manual::cuDevicePrimaryCtxRetain(CUcontext* handle, CUdevice device) {
  Context& context = Contexts::get().primary(device);
  require(handle != nullptr);
  const std::lock_guard changes(Contexts::get().changing);
  Contexts::activate(context);
  ++context.retains;
  *handle = context.handle;
  return CUDA_SUCCESS;
}

CUresult manual::cuDevicePrimaryCtxRelease_v2(CUdevice device) {
  Context& context = Contexts::get().primary(device);
  const std::lock_guard changes(Contexts::get().changing);
  require(context.retains > 0, CUDA_ERROR_INVALID_CONTEXT);
  if (--context.retains == 0) Contexts::get().deactivate(context);
  return CUDA_SUCCESS;
}

CUresult manual::cuDevicePrimaryCtxReset_v2(CUdevice device) {
  Context& context = Contexts::get().primary(device);
  Contexts::get().deactivate(context);
  context.flags = 0;
  return CUDA_SUCCESS;
}

CUresult manual::cuDevicePrimaryCtxSetFlags_v2(CUdevice device, unsigned flags) {
  Context& context = Contexts::get().primary(device);
  context.flags = accepted_flags(flags);
  return CUDA_SUCCESS;
}

CUresult manual::cuDevicePrimaryCtxGetState(CUdevice device, unsigned* flags, int* is_active) {
  const Context& context = Contexts::get().primary(device);
  given(flags) = context.flags;
  given(is_active) = context.is_active ? 1 : 0;
  return CUDA_SUCCESS;
}

CUresult manual::cuCtxCreate_v2(CUcontext* handle, unsigned flags, CUdevice device) {
  Contexts& contexts = Contexts::get();
  require(handle != nullptr);
  accepted_flags(flags);
  Context& context = contexts.create(device);
  context.flags = flags;
  Thread::get().contexts.push_back(&context);
  *handle = context.handle;
  return CUDA_SUCCESS;
}

CUresult manual::cuCtxCreate_v3(CUcontext* handle, CUexecAffinityParam* affinities, int count, unsigned flags,
                                CUdevice device) {
  if (affinities != nullptr && count != 0) refuse("a context with an execution affinity");
  return manual::cuCtxCreate_v2(handle, flags, device);
}

CUresult manual::cuCtxCreate_v4(CUcontext* handle, CUctxCreateParams* params, unsigned flags, CUdevice device) {
  const CUctxCreateParams wanted = params != nullptr ? *params : CUctxCreateParams{};
  if (wanted.cigParams != nullptr) refuse("a context that is shared with graphics");
  return manual::cuCtxCreate_v3(handle, wanted.execAffinityParams, wanted.numExecAffinityParams, flags, device);
}

CUresult manual::cuCtxDestroy_v2(CUcontext handle) {
  require(handle != nullptr);
  Context& context = known_context(handle);
  require(!context.is_primary, CUDA_ERROR_INVALID_CONTEXT);
  Contexts::get().deactivate(context);
  std::vector<Context*>& stack = Thread::get().contexts;
  if (!stack.empty() && stack.back() == &context) stack.pop_back();
  return CUDA_SUCCESS;
}

CUresult manual::cuCtxAttach(CUcontext* handle, unsigned flags) {
  Context& context = Contexts::get().active();
  require(flags == 0);
  given(handle) = context.handle;
  const std::lock_guard changes(Contexts::get().changing);
  ++context.retains;
  return CUDA_SUCCESS;
}

CUresult manual::cuCtxDetach(CUcontext handle) {
  Context& context = Contexts::get().active();
  require(handle != nullptr && Contexts::get().find(handle) == &context, CUDA_ERROR_INVALID_CONTEXT);
  const std::lock_guard changes(Contexts::get().changing);
  if (context.is_primary) return manual::cuDevicePrimaryCtxRelease_v2(context.device);
  return context.retains-- == 0 ? manual::cuCtxDestroy_v2(handle) : CUDA_SUCCESS;
}

CUresult manual::cuCtxPushCurrent_v2(CUcontext handle) {
  require(handle != nullptr);
  Thread::get().contexts.push_back(&known_context(handle));
  return CUDA_SUCCESS;
}

CUresult manual::cuCtxPopCurrent_v2(CUcontext* handle) {
  Contexts::get();
  Thread& thread = Thread::get();
  require(!thread.contexts.empty(), CUDA_ERROR_INVALID_CONTEXT);
  set_if_given(handle, thread.current_handle());
  thread.contexts.pop_back();
  return CUDA_SUCCESS;
}

CUresult manual::cuCtxSetCurrent(CUcontext handle) {
  Contexts::get();
  Context* context = handle != nullptr ? &known_context(handle) : nullptr;
  std::vector<Context*>& stack = Thread::get().contexts;
  if (!stack.empty()) stack.pop_back();
  if (context != nullptr) stack.push_back(context);
  return CUDA_SUCCESS;
}

CUresult manual::cuCtxGetCurrent(CUcontext* handle) {
  Contexts::get();
  given(handle) = Thread::get().current_handle();
  return CUDA_SUCCESS;
}

CUresult manual::cuCtxGetDevice_v2(CUdevice* device, CUcontext handle) {
  given(device) = Contexts::get().active(handle).device;
  return CUDA_SUCCESS;
}

CUresult manual::cuCtxGetDevice(CUdevice* device) { return manual::cuCtxGetDevice_v2(device, nullptr); }

CUresult manual::cuCtxGetFlags(unsigned* flags) {
  given(flags) = Contexts::get().active().flags;
  return CUDA_SUCCESS;
}

CUresult manual::cuCtxSetFlags(unsigned flags) {
  Context& context = Contexts::get().active();
  context.flags = accepted_flags(flags);
  return CUDA_SUCCESS;
}

CUresult manual::cuCtxSynchronize_v2(CUcontext handle) {
  Client& client = Client::get();
  return client.await(client.watch(Wait::kContext, Contexts::get().active(handle).handle.load()));
}

CUresult manual::cuCtxSynchronize() { return manual::cuCtxSynchronize_v2(nullptr); }

}  // namespace calrun::shim::cuda
