// Calls that came after API 1.4. entry_points.py knows the version of each.

#include "tests/level_zero/driver/commands.h"

namespace calrun::ze_test {
namespace {

std::shared_ptr<Engine> immediate_engine(ze_command_list_handle_t handle) {
  auto engine = lookup<List>(handle)->engine;
  require(engine != nullptr);
  return engine;
}

}  // namespace

void zeInitDrivers(uint32_t* count, ze_driver_handle_t* out, ze_init_driver_type_desc_t* desc) {
  const bool wants_gpu = desc->flags & ZE_INIT_DRIVER_TYPE_FLAG_GPU;
  if (wants_gpu) ze_test::zeInit(0);
  if (wanted(count, out, wants_gpu)) *out = driver().handle();
}

void zeDeviceGetRootDevice(ze_device_handle_t handle, ze_device_handle_t* out) {
  const Device* parent = lookup<Device>(handle)->parent;
  *out = parent ? parent->handle() : nullptr;
}

ze_result_t zeCommandListHostSynchronize(ze_command_list_handle_t handle, uint64_t timeout) {
  return immediate_engine(handle)->wait(timeout);
}

// The allocation closes its descriptor.
void zeMemPutIpcHandle(ze_context_handle_t context, ze_ipc_mem_handle_t) { lookup<Context>(context); }

void zeEventQueryKernelTimestampsExt(ze_event_handle_t handle, ze_device_handle_t device, uint32_t* count,
                                     ze_event_query_kernel_timestamps_results_ext_properties_t* out) {
  lookup<Device>(device);
  const Signal& signal = *lookup<Event>(handle)->signal;
  if (!wanted(count, out, 1)) return;
  require(*signal.flag, ZE_RESULT_NOT_READY);
  *out->pKernelTimestampsBuffer = {signal.times, signal.times};
  const ze_synchronized_timestamp_data_ext_t times{signal.times.kernelStart, signal.times.kernelEnd};
  if (out->pSynchronizedTimestampsBuffer) *out->pSynchronizedTimestampsBuffer = {times, times};
}

void zeCommandListGetDeviceHandle(ze_command_list_handle_t handle, ze_device_handle_t* out) {
  *out = lookup<List>(handle)->device->handle();
}

void zeCommandListGetContextHandle(ze_command_list_handle_t handle, ze_context_handle_t* out) {
  *out = lookup<List>(handle)->context->handle();
}

void zeCommandListGetOrdinal(ze_command_list_handle_t handle, uint32_t* out) { *out = lookup<List>(handle)->ordinal; }

void zeCommandListImmediateGetIndex(ze_command_list_handle_t handle, uint32_t* out) {
  *out = immediate_engine(handle)->desc().index;
}

void zeCommandListIsImmediate(ze_command_list_handle_t handle, ze_bool_t* out) {
  *out = lookup<List>(handle)->engine != nullptr;
}

void zeCommandQueueGetOrdinal(ze_command_queue_handle_t handle, uint32_t* out) {
  *out = lookup<Queue>(handle)->engine->desc().ordinal;
}

void zeCommandQueueGetIndex(ze_command_queue_handle_t handle, uint32_t* out) {
  *out = lookup<Queue>(handle)->engine->desc().index;
}

void zeEventGetEventPool(ze_event_handle_t handle, ze_event_pool_handle_t* out) {
  *out = lookup<Event>(handle)->pool->handle();
}

void zeEventGetSignalScope(ze_event_handle_t handle, ze_event_scope_flags_t* out) {
  *out = lookup<Event>(handle)->desc.signal;
}

void zeEventGetWaitScope(ze_event_handle_t handle, ze_event_scope_flags_t* out) {
  *out = lookup<Event>(handle)->desc.wait;
}

void zeEventPoolGetContextHandle(ze_event_pool_handle_t handle, ze_context_handle_t* out) {
  *out = lookup<EventPool>(handle)->context->handle();
}

void zeEventPoolGetFlags(ze_event_pool_handle_t handle, ze_event_pool_flags_t* out) {
  *out = lookup<EventPool>(handle)->flags;
}

}  // namespace calrun::ze_test
