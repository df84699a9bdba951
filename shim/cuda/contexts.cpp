#include "shim/cuda/contexts.h"

#include "shim/core/per_process.h"
#include "shim/cuda/capture.h"
#include "shim/cuda/events.h"
#include "shim/cuda/host_memory.h"
#include "shim/cuda/launches.h"

namespace calrun::shim::cuda {

Contexts& Contexts::get() {
  require(Client::if_started() != nullptr, CUDA_ERROR_NOT_INITIALIZED);
  return per_process<Contexts>();
}

Contexts::Contexts() {
  for (CUdevice device = 0; device < Client::get().device_count; ++device) add(device, true);
}

Context& Contexts::add(CUdevice device, bool is_primary) {
  const std::lock_guard lock(mutex_);
  Context& context = contexts_.emplace_back(device, is_primary);
  names_[context.handle] = &context;
  return context;
}

Context& Contexts::primary(CUdevice device) {
  require(device >= 0 && device < Client::if_started()->device_count, CUDA_ERROR_INVALID_DEVICE);
  const std::lock_guard lock(mutex_);
  return contexts_[device];
}

Context& Contexts::create(CUdevice device) {
  Context& context = add(primary(device).device, false);
  activate(context);
  return context;
}

Context* Contexts::find(CUcontext handle) {
  const std::lock_guard lock(mutex_);
  const auto found = names_.find(handle);
  return found != names_.end() && (found->second->is_active || found->second->is_primary) ? found->second : nullptr;
}

Context& Contexts::active(CUcontext handle) {
  const std::vector<Context*>& stack = Thread::get().contexts;
  Context* context = handle != nullptr ? find(handle) : stack.empty() ? nullptr : stack.back();
  require(context != nullptr, CUDA_ERROR_INVALID_CONTEXT);
  require(context->is_active, CUDA_ERROR_CONTEXT_IS_DESTROYED);
  return *context;
}

void Contexts::rename(Context& context, CUcontext handle) {
  const std::lock_guard changes(changing);
  if (context.is_active) Client::get().call(Op::kRenameContext, context.handle.load(), handle);
  const std::lock_guard lock(mutex_);
  names_[handle] = &context;
  context.handle = handle;
}

void Contexts::activate(Context& context) {
  if (context.is_active) return;
  Client::get().call(Op::kOpenContext, context.handle.load(), context.device);
  context.is_active = true;
}

void Contexts::deactivate(Context& context) {
  const std::lock_guard changes(changing);
  for (const auto& [key, stored] : std::exchange(context.storage, {})) {
    if (stored.destroy != nullptr) stored.destroy(context.handle, key, stored.value);
  }
  if (!context.is_active) return;
  Client& client = Client::get();
  // Here, so that the worker's thread does not wait. After a fault the context is closed all the same.
  client.await(client.watch(Wait::kContextButCaptures, context.handle.load()));
  context.is_active = false;
  client.call(Op::kCloseContext, context.handle.load());
  HostMemory::get().free_all_of(context);
  client.allocations.remove_all_of(context.handle);
  forget_events_of(context.handle);
  forget_captures_of(context);
  forget_functions();
}

void await_idle(const Context* context) {
  const std::vector<Context*>& stack = Thread::get().contexts;
  if (context == nullptr && !stack.empty()) context = stack.back();
  if (context == nullptr || !context->is_active) return;
  Client& client = Client::get();
  check(client.await(client.watch(Wait::kContextButCaptures, context->handle.load())));
}

}  // namespace calrun::shim::cuda
