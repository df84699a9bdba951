// Events, their pools and timestamps.

#include "tests/level_zero/driver/commands.h"

namespace calrun::ze_test {
namespace {

const Event& with_flag(const Event& event, ze_event_pool_flags_t flag) {
  require(event.pool->flags & flag, ZE_RESULT_ERROR_INVALID_SYNCHRONIZATION_OBJECT);
  return event;
}

void destroy_pool(ze_event_pool_handle_t handle, bool opened) {
  const auto pool = lookup<EventPool>(handle);
  require(opened == pool->opened);
  require(pool->events == 0, ZE_RESULT_ERROR_HANDLE_OBJECT_IN_USE);
  destroy(*pool);
}

}  // namespace

void Signal::raise(uint64_t start) {
  set = true;
  times = {start, now()};
  changed.notify_all();
}

ze_result_t Signal::wait(const Context& context, uint64_t timeout) {
  // A reset may come before this thread wakes, but the times still show that the signal was raised.
  const uint64_t last_raised = times.kernelEnd;
  const bool raised = wait_until(changed, timeout, [&] { return set || times.kernelEnd != last_raised; });
  return raised || context.status != ZE_RESULT_SUCCESS ? context.status : ZE_RESULT_NOT_READY;
}

void zeEventPoolCreate(ze_context_handle_t context, const ze_event_pool_desc_t* desc, uint32_t count,
                       ze_device_handle_t* devices, ze_event_pool_handle_t* out) {
  const auto pool = std::make_shared<EventPool>();
  pool->context = lookup<Context>(context);
  for (ze_device_handle_t device : std::span(devices, count)) pool->context->device(device);
  pool->flags = desc->flags;
  pool->capacity = desc->count;
  pool->signals = std::make_shared<PoolSignals>();
  *out = publish(pool);
}

void zeEventPoolDestroy(ze_event_pool_handle_t handle) { destroy_pool(handle, false); }

void zeEventPoolGetIpcHandle(ze_event_pool_handle_t handle, ze_ipc_event_pool_handle_t* out) {
  const auto pool = lookup<EventPool>(handle);
  require(pool->flags & ZE_EVENT_POOL_FLAG_IPC, ZE_RESULT_ERROR_INVALID_SYNCHRONIZATION_OBJECT);
  write_ipc_handle(out->data, pool->id);
}

void zeEventPoolOpenIpcHandle(ze_context_handle_t context, ze_ipc_event_pool_handle_t ipc,
                              ze_event_pool_handle_t* out) {
  const auto source = lookup<EventPool>(reinterpret_cast<ze_event_pool_handle_t>(read_ipc_handle(ipc.data)));
  const auto pool = std::make_shared<EventPool>();
  pool->context = lookup<Context>(context);
  pool->flags = source->flags;
  pool->capacity = source->capacity;
  pool->signals = source->signals;
  pool->opened = true;
  *out = publish(pool);
}

void zeEventPoolCloseIpcHandle(ze_event_pool_handle_t handle) { destroy_pool(handle, true); }

void zeEventCreate(ze_event_pool_handle_t pool, const ze_event_desc_t* desc, ze_event_handle_t* out) {
  const auto event = std::make_shared<Event>();
  event->pool = lookup<EventPool>(pool);
  require(desc->index < event->pool->capacity);
  event->desc = *desc;
  auto& slot = (*event->pool->signals)[desc->index];
  if (!slot) slot = std::make_shared<Signal>();
  if (!event->pool->opened) slot->set = false;
  event->signal = slot;
  ++event->pool->events;
  *out = publish(event);
}

void zeEventDestroy(ze_event_handle_t handle) {
  const auto event = lookup<Event>(handle);
  --event->pool->events;
  destroy(*event);
}

void zeEventHostSignal(ze_event_handle_t handle) { lookup<Event>(handle)->signal->raise(now()); }

void zeEventHostReset(ze_event_handle_t handle) { lookup<Event>(handle)->signal->set = false; }

ze_result_t zeEventHostSynchronize(ze_event_handle_t handle, uint64_t timeout) {
  const auto event = lookup<Event>(handle);
  return with_flag(*event, ZE_EVENT_POOL_FLAG_HOST_VISIBLE).signal->wait(*event->pool->context, timeout);
}

ze_result_t zeEventQueryStatus(ze_event_handle_t handle) { return ze_test::zeEventHostSynchronize(handle, 0); }

ze_result_t zeEventQueryKernelTimestamp(ze_event_handle_t handle, ze_kernel_timestamp_result_t* out) {
  const auto event = lookup<Event>(handle);
  // ze_peak asks this of events whose pool lacks the timestamp flag.
  const Signal& signal = *event->signal;
  if (!signal.set) return ZE_RESULT_NOT_READY;
  *out = {signal.times, signal.times};
  return event->pool->context->status;
}

void zeCommandListAppendSignalEvent(ze_command_list_handle_t list, ze_event_handle_t event) {
  lookup<List>(list)->append({}, {event});
}

void zeCommandListAppendWaitOnEvents(ze_command_list_handle_t list, uint32_t count, ze_event_handle_t* events) {
  lookup<List>(list)->append({}, {nullptr, count, events});
}

void zeCommandListAppendEventReset(ze_command_list_handle_t handle, ze_event_handle_t event) {
  const auto list = lookup<List>(handle);
  list->append({[signal = list->event(event)->signal] { signal->set = false; }}, {});
}

void zeCommandListAppendWriteGlobalTimestamp(ze_command_list_handle_t handle, uint64_t* out, ze_event_handle_t signal,
                                             uint32_t wait_count, ze_event_handle_t* waits) {
  const auto list = lookup<List>(handle);
  Command command{[out] { *out = now(); }};
  add_use(command.uses, *list->context, out, sizeof *out, true);
  list->append(std::move(command), {signal, wait_count, waits});
}

void zeCommandListAppendQueryKernelTimestamps(ze_command_list_handle_t handle, uint32_t count,
                                              ze_event_handle_t* events, void* out, const size_t* offsets,
                                              ze_event_handle_t signal, uint32_t wait_count, ze_event_handle_t* waits) {
  constexpr size_t kSize = sizeof(ze_kernel_timestamp_result_t);
  const auto list = lookup<List>(handle);
  Command command;
  std::vector<std::pair<std::shared_ptr<Signal>, void*>> queries;
  for (uint32_t i = 0; i < count; ++i) {
    void* place = static_cast<std::byte*>(out) + (offsets ? offsets[i] : i * kSize);
    add_use(command.uses, *list->context, place, kSize, true);
    queries.emplace_back(with_flag(*list->event(events[i]), ZE_EVENT_POOL_FLAG_KERNEL_TIMESTAMP).signal, place);
  }
  command.work = [queries] {
    for (const auto& [source, place] : queries) {
      const ze_kernel_timestamp_result_t result{source->times, source->times};
      memcpy(place, &result, kSize);
    }
  };
  list->append(std::move(command), {signal, wait_count, waits});
}

}  // namespace calrun::ze_test
