#include "tests/cuda/driver/contexts.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include "tests/cuda/driver/memory.h"
#include "tests/cuda/driver/streams.h"

namespace calrun::test_driver {
namespace {

auto& all_contexts = immortal<std::vector<std::shared_ptr<Context>>>();

std::vector<Context*>& context_stack() { return this_thread().context_stack; }

void check_context_flags(unsigned flags) {
  require_flags(flags, CU_CTX_FLAGS_MASK);
  require(std::popcount(flags & CU_CTX_SCHED_MASK) <= 1);
}

// Exclusive-process mode admits one context a device. The kernel drops the lock if its holder dies.
int lock_device(const Device& device) {
  const std::string directory = setting("CAL_TEST_CUDA_EXCLUSIVE");
  if (directory.empty()) return -1;
  const std::string path = directory + "/device-" + std::to_string(device.index) + ".lock";
  const int file = open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0644);
  require(file >= 0, CUDA_ERROR_OPERATING_SYSTEM);
  if (flock(file, LOCK_EX | LOCK_NB) == 0) return file;
  close(file);
  fail(CUDA_ERROR_DEVICE_UNAVAILABLE);
}

void activate(Context& context) {
  static unsigned long long last_unique_id = 0;
  if (context.device.lasting_fault) fail(context.device.lasting_fault);
  Context::State& state = context.state;
  state.exclusive_lock = lock_device(context.device);
  state.unique_id = ++last_unique_id;
  state.callback_lane = std::make_shared<Lane>();
  state.legacy_stream = new_stream(context, CU_STREAM_DEFAULT, Counted::kNo);
  state.limits = {{CU_LIMIT_STACK_SIZE, 1024},
                  {CU_LIMIT_PRINTF_FIFO_SIZE, 1 << 20},
                  {CU_LIMIT_MALLOC_HEAP_SIZE, 8 << 20},
                  {CU_LIMIT_DEV_RUNTIME_PENDING_LAUNCH_COUNT, 2048},
                  {CU_LIMIT_MAX_L2_FETCH_GRANULARITY, 64},
                  {CU_LIMIT_PERSISTING_L2_CACHE_SIZE, 0}};
  context.fault = CUDA_SUCCESS;
  context.active = true;
  report("context-created", context.device.index);
}

void write_kernel_output(Context& context) {
  Context::State& state = context.state;
  if (!state.printed.empty()) fputs(std::exchange(state.printed, {}).c_str(), stdout);
  if (state.failed_assertions.empty()) return;
  for (const std::string& line : split(std::exchange(state.failed_assertions, {}), '\n')) {
    fprintf(stderr, "%s\n", line.c_str());
  }
}

void deactivate(Context& context) {
  while (context.active && !context.tails().empty()) await(context.tails());
  if (!context.active) return;
  write_kernel_output(context);
  destroy_objects_of(context);
  context.state.callback_lane->close();
  if (context.state.exclusive_lock >= 0) close(context.state.exclusive_lock);
  for (const auto& other : all_contexts) other->state.peers.erase(&context);
  context.state = {};
  context.active = false;
}

// For the queries that still work after a fault.
Context& active_context(CUcontext handle) {
  require(handle || !context_stack().empty(), CUDA_ERROR_INVALID_CONTEXT);
  Context& context = handle ? *lookup<Context>(handle) : *context_stack().back();
  require(context.active, CUDA_ERROR_CONTEXT_IS_DESTROYED);
  return context;
}

size_t& limit_of(Context& context, CUlimit limit) {
  require(limit >= 0 && limit < CU_LIMIT_MAX);
  require(context.state.limits.contains(limit), CUDA_ERROR_UNSUPPORTED_LIMIT);
  return context.state.limits[limit];
}

}  // namespace

Context& Context::checked() {
  require(active, CUDA_ERROR_CONTEXT_IS_DESTROYED);
  if (fault == CUDA_SUCCESS) return *this;
  write_kernel_output(*this);
  fail(fault);
}

void Context::set_fault(CUresult code) {
  if (fault == CUDA_SUCCESS) fault = code;
  if (code != CUDA_ERROR_ASSERT) device.lasting_fault = code;
}

Marks Context::tails() const {
  Marks marks;
  for (const auto& stream : state.streams) {
    if (!reached(stream->lane->tail())) marks.push_back(stream->lane->tail());
  }
  return marks;
}

void Context::wait_for(const Marks& marks) {
  await(marks);
  write_kernel_output(*this);
  release_unused_pool_memory();
  checked();
}

Context& new_context(Device& device) {
  all_contexts.push_back(std::make_shared<Context>(device));
  publish(all_contexts.back(), nullptr, Counted::kNo);
  return *all_contexts.back();
}

bool has_unfinished_work() {
  return std::ranges::any_of(all_contexts, [](const auto& context) {
    return context->active && !std::ranges::all_of(context->tails(), reached);
  });
}

Context& current_context() { return active_context(nullptr).checked(); }
Context& usable_context(CUcontext handle) { return lookup<Context>(handle)->checked(); }
Context& given_or_current_context(CUcontext handle) { return active_context(handle).checked(); }

void cuDevicePrimaryCtxRetain(CUcontext* handle, CUdevice ordinal) {
  require(handle);
  Device& device = device_at(ordinal);
  if (!device.primary->active) activate(*device.primary);
  ++device.primary_references;
  *handle = device.primary->handle();
}

void cuDevicePrimaryCtxRelease_v2(CUdevice ordinal) {
  Device& device = device_at(ordinal);
  require(device.primary_references > 0, CUDA_ERROR_INVALID_CONTEXT);
  if (--device.primary_references == 0) deactivate(*device.primary);
}

void cuDevicePrimaryCtxReset_v2(CUdevice device) {
  deactivate(*device_at(device).primary);
  device_at(device).primary->flags = 0;
}

void cuDevicePrimaryCtxSetFlags_v2(CUdevice device, unsigned flags) {
  check_context_flags(flags);
  device_at(device).primary->flags = flags;
}

void cuDevicePrimaryCtxGetState(CUdevice device, unsigned* flags, int* active) {
  required(flags) = device_at(device).primary->flags;
  required(active) = device_at(device).primary->active;
}

void cuCtxCreate_v2(CUcontext* handle, unsigned flags, CUdevice device) {
  require(handle);
  check_context_flags(flags);
  Context& context = new_context(device_at(device));
  context.flags = flags;
  activate(context);
  context_stack().push_back(&context);
  *handle = context.handle();
}

void cuCtxCreate_v3(CUcontext* handle, CUexecAffinityParam* affinities, int count, unsigned flags, CUdevice device) {
  require(!affinities || count == 0, CUDA_ERROR_UNSUPPORTED_EXEC_AFFINITY);
  test_driver::cuCtxCreate_v2(handle, flags, device);
}

void cuCtxCreate_v4(CUcontext* handle, CUctxCreateParams* parameters, unsigned flags, CUdevice device) {
  const CUctxCreateParams given = parameters ? *parameters : CUctxCreateParams{};
  require(!given.cigParams, CUDA_ERROR_NOT_SUPPORTED);
  test_driver::cuCtxCreate_v3(handle, given.execAffinityParams, given.numExecAffinityParams, flags, device);
}

void cuCtxDestroy_v2(CUcontext handle) {
  require(handle);
  Context& context = *lookup<Context>(handle);
  require(&context != context.device.primary, CUDA_ERROR_INVALID_CONTEXT);
  deactivate(context);
  destroy(context);
  if (!context_stack().empty() && context_stack().back() == &context) context_stack().pop_back();
}

void cuCtxAttach(CUcontext* handle, unsigned flags) {
  Context& context = active_context(nullptr);
  require(handle && flags == 0);
  ++context.state.attachments;
  *handle = context.handle();
}

void cuCtxDetach(CUcontext handle) {
  Context& context = active_context(nullptr);
  require(handle != nullptr && lookup<Context>(handle).get() == &context, CUDA_ERROR_INVALID_CONTEXT);
  if (context.state.attachments == 0) return test_driver::cuCtxDestroy_v2(handle);
  --context.state.attachments;
}

void cuCtxPushCurrent_v2(CUcontext handle) {
  require(handle);
  context_stack().push_back(lookup<Context>(handle).get());
}

void cuCtxPopCurrent_v2(CUcontext* handle) {
  require(!context_stack().empty(), CUDA_ERROR_INVALID_CONTEXT);
  set_optional(handle, context_stack().back()->handle());
  context_stack().pop_back();
}

void cuCtxSetCurrent(CUcontext handle) {
  Context* context = handle ? lookup<Context>(handle).get() : nullptr;
  if (!context_stack().empty()) context_stack().pop_back();
  if (context) context_stack().push_back(context);
}

void cuCtxGetCurrent(CUcontext* handle) {
  required(handle) = context_stack().empty() ? nullptr : context_stack().back()->handle();
}

void cuCtxGetDevice(CUdevice* device) { required(device) = active_context(nullptr).device.ordinal; }
void cuCtxGetDevice_v2(CUdevice* device, CUcontext handle) { required(device) = active_context(handle).device.ordinal; }
void cuCtxGetId(CUcontext handle, unsigned long long* id) { required(id) = active_context(handle).state.unique_id; }
void cuCtxGetFlags(unsigned* flags) { required(flags) = active_context(nullptr).flags; }

void cuCtxSetFlags(unsigned flags) {
  check_context_flags(flags);
  current_context().flags = flags;
}

void cuCtxGetApiVersion(CUcontext handle, unsigned* version) {
  active_context(handle);
  required(version) = 3020;
}

void cuCtxSynchronize_v2(CUcontext handle) {
  Context& context = given_or_current_context(handle);
  forbid_captures_in(context);
  context.synchronize();
}

void cuCtxSynchronize() { test_driver::cuCtxSynchronize_v2(nullptr); }

void cuCtxGetLimit(size_t* value, CUlimit limit) { required(value) = limit_of(current_context(), limit); }

void cuCtxSetLimit(CUlimit limit, size_t value) {
  Context& context = current_context();
  limit_of(context, limit);
  require(!context.state.frozen_limits.contains(limit));
  require(limit != CU_LIMIT_STACK_SIZE || value <= 512 << 10);
  require(limit != CU_LIMIT_MAX_L2_FETCH_GRANULARITY || value <= 128);
  require(value <= device_memory(), CUDA_ERROR_OUT_OF_MEMORY);
  if (limit == CU_LIMIT_STACK_SIZE) {
    context.synchronize();
    value = round_up(value, 16);
  }
  limit_of(context, limit) = value;
}

void cuCtxGetCacheConfig(CUfunc_cache* config) { required(config) = current_context().state.cache_config; }

void cuCtxSetCacheConfig(CUfunc_cache config) {
  require_flags(config, CU_FUNC_CACHE_PREFER_EQUAL);
  current_context().state.cache_config = config;
}

// The bank size is fixed on this architecture, and a request for another is documented to do nothing.
void cuCtxGetSharedMemConfig(CUsharedconfig* config) {
  current_context();
  required(config) = CU_SHARED_MEM_CONFIG_FOUR_BYTE_BANK_SIZE;
}

void cuCtxSetSharedMemConfig(CUsharedconfig config) {
  current_context();
  require(config >= 0 && config <= CU_SHARED_MEM_CONFIG_EIGHT_BYTE_BANK_SIZE);
}

void cuCtxGetStreamPriorityRange(int* least, int* greatest) {
  current_context();
  set_optional(least, 0);
  set_optional(greatest, kGreatestPriority);
}

// These have no effect that a program can see without a profiler.
void cuCtxResetPersistingL2Cache() { current_context(); }
void cuProfilerStart() { current_context(); }
void cuProfilerStop() { current_context(); }

void cuCtxEnablePeerAccess(CUcontext handle, unsigned flags) {
  Context& context = current_context();
  const Context& peer = usable_context(handle);
  require(flags == 0);
  require(&peer.device != &context.device, CUDA_ERROR_PEER_ACCESS_UNSUPPORTED);
  require(context.state.peers.insert(&peer).second, CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED);
}

void cuCtxDisablePeerAccess(CUcontext handle) {
  require(current_context().state.peers.erase(&usable_context(handle)), CUDA_ERROR_PEER_ACCESS_NOT_ENABLED);
}

}  // namespace calrun::test_driver
