// Events, their pools and timestamps.

#include "tests/level_zero/driver/commands.h"

namespace calrun::ze_test {
namespace {

constexpr uint64_t kPollPeriod = 200'000;

// Only commands can change a counter.
Signal& to_change(Event& event, uintptr_t by_list = 0) {
  require(!event.pool->is_counter_based);
  event.last_user = by_list;
  return *event.signal;
}

const Event& with_flag(const Event& event, ze_event_pool_flags_t flag) {
  // On a card the host may wait for any event, and Intel MPI does.
  require(event.pool->flags & flag || (flag == ZE_EVENT_POOL_FLAG_HOST_VISIBLE && driver().identity.is_card()),
          ZE_RESULT_ERROR_INVALID_SYNCHRONIZATION_OBJECT);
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
  *flag = true;
  is_due = false;
  times = {start, now()};
  changed.notify_all();
}

ze_result_t Signal::wait(Context& context, uint64_t timeout) {
  // A reset may come before this thread wakes, but the times still show that the signal was raised.
  const auto is_raised = [this, last = times.kernelEnd] { return *flag || times.kernelEnd != last; };
  for (; is_shared && timeout > kPollPeriod && !wait_until(changed, kPollPeriod, is_raised);) timeout -= kPollPeriod;
  return context.wait(changed, timeout, is_raised);
}

void Signal::await() {
  const auto is_raised = [this, last = times.kernelEnd] { return *flag || times.kernelEnd != last; };
  while (!wait_until(changed, is_shared ? kPollPeriod : kForever, is_raised)) {
  }
}

ze_event_handle_t create_event(const std::shared_ptr<EventPool>& pool, const ze_event_desc_t& desc) {
  require(desc.index < pool->capacity);
  const auto event = std::make_shared<Event>();
  event->pool = pool;
  event->desc = desc;
  Signal& signal = *(event->signal = std::make_shared<Signal>());
  signal.is_shared = pool->shared_flags != nullptr;
  if (signal.is_shared) signal.flag = {pool->shared_flags, pool->shared_flags.get() + desc.index};
  // A counter that nothing is to signal counts as complete.
  if (!pool->opened) *signal.flag = pool->is_counter_based;
  ++pool->events;
  return publish(event);
}

void zeEventPoolCreate(ze_context_handle_t context, const ze_event_pool_desc_t* desc, uint32_t count,
                       ze_device_handle_t* devices, ze_event_pool_handle_t* out) {
  const auto pool = std::make_shared<EventPool>();
  pool->context = lookup<Context>(context);
  for (ze_device_handle_t device : std::span(devices, count)) pool->context->device(device);
  pool->flags = desc->flags;
  pool->capacity = desc->count;
  pool->is_counter_based = find_link(desc->pNext, ZE_STRUCTURE_TYPE_COUNTER_BASED_EVENT_POOL_EXP_DESC);
  if (pool->flags & ZE_EVENT_POOL_FLAG_IPC) pool->share_flags(-1);
  *out = publish(pool);
}

void zeEventPoolDestroy(ze_event_pool_handle_t handle) { destroy_pool(handle, false); }

void zeEventPoolCloseIpcHandle(ze_event_pool_handle_t handle) { destroy_pool(handle, true); }

void zeEventCreate(ze_event_pool_handle_t pool, const ze_event_desc_t* desc, ze_event_handle_t* out) {
  *out = create_event(lookup<EventPool>(pool), *desc);
}

void zeEventDestroy(ze_event_handle_t handle) {
  const auto event = lookup<Event>(handle);
  --event->pool->events;
  destroy(*event);
}

void zeEventHostSignal(ze_event_handle_t handle) { to_change(*lookup<Event>(handle)).raise(now()); }

void zeEventHostReset(ze_event_handle_t handle) { *to_change(*lookup<Event>(handle)).flag = false; }

ze_result_t zeEventHostSynchronize(ze_event_handle_t handle, uint64_t timeout) {
  const auto event = lookup<Event>(handle);
  return with_flag(*event, ZE_EVENT_POOL_FLAG_HOST_VISIBLE).signal->wait(*event->pool->context, timeout);
}

ze_result_t zeEventQueryStatus(ze_event_handle_t handle) { return ze_test::zeEventHostSynchronize(handle, 0); }

ze_result_t zeEventQueryKernelTimestamp(ze_event_handle_t handle, ze_kernel_timestamp_result_t* out) {
  const auto event = lookup<Event>(handle);
  // ze_peak asks this of events whose pool lacks the timestamp flag.
  const Signal& signal = *event->signal;
  if (!*signal.flag) return ZE_RESULT_NOT_READY;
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
  const Signal& signal = to_change(*list->event(event), list->is_in_order && list->engine ? list->id : 0);
  list->append({[flag = signal.flag] { *flag = false; }}, {});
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
