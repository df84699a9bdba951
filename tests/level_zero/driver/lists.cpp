// Command lists, barriers and hints.

#include "tests/level_zero/driver/commands.h"

namespace calrun::ze_test {
namespace {

std::shared_ptr<List> new_list(ze_context_handle_t context, ze_device_handle_t device, uint32_t ordinal) {
  require(ordinal < driver().engines.size());
  auto list = std::make_shared<List>();
  list->context = lookup<Context>(context);
  list->device = &list->context->device(device);
  list->ordinal = ordinal;
  return list;
}

}  // namespace

std::shared_ptr<Event> List::event(ze_event_handle_t event_handle) const {
  auto found = lookup<Event>(event_handle);
  require(found->pool->context == context, ZE_RESULT_ERROR_INVALID_SYNCHRONIZATION_OBJECT);
  return found;
}

void List::append(Command command, const Dependencies& dependencies) {
  require(!closed);
  for (ze_event_handle_t wait : std::span(dependencies.waits, dependencies.wait_count)) {
    // Intel's driver takes it that the list's own order covers this.
    if (event(wait)->last_user != id) command.waits.push_back(event(wait)->signal);
  }
  if (dependencies.signal) {
    Event& signalled = *event(dependencies.signal);
    const bool is_counter = signalled.pool->is_counter_based;
    require(is_in_order || !is_counter);
    signalled.last_user = is_in_order && engine ? id : 0;
    // From here on, the event follows this command alone.
    if (is_counter ||
        (signalled.last_user && !signalled.signal->is_shared && (signalled.signal->is_due || *signalled.signal->flag)))
      signalled.signal = std::make_shared<Signal>();
    signalled.signal->is_due = signalled.last_user;
    command.signal = signalled.signal;
    command.signals_counter = is_counter;
  }
  auto recorded = std::make_shared<const Command>(std::move(command));
  if (engine) {
    engine->submit({std::move(recorded)});
  } else {
    commands.push_back(std::move(recorded));
  }
}

void zeCommandListCreate(ze_context_handle_t context, ze_device_handle_t device, const ze_command_list_desc_t* desc,
                         ze_command_list_handle_t* out) {
  const auto list = new_list(context, device, desc->commandQueueGroupOrdinal);
  list->is_in_order = desc->flags & ZE_COMMAND_LIST_FLAG_IN_ORDER;
  *out = publish(list);
}

void zeCommandListCreateImmediate(ze_context_handle_t context, ze_device_handle_t device,
                                  const ze_command_queue_desc_t* desc, ze_command_list_handle_t* out) {
  const auto list = new_list(context, device, desc->ordinal);
  list->is_in_order = desc->flags & ZE_COMMAND_QUEUE_FLAG_IN_ORDER;
  list->engine = Engine::start(list->context, *list->device, *desc);
  *out = publish(list);
}

void zeCommandListDestroy(ze_command_list_handle_t handle) {
  const auto list = lookup<List>(handle);
  if (list->engine) list->engine->stop();
  destroy(*list);
}

void zeCommandListClose(ze_command_list_handle_t handle) {
  const auto list = lookup<List>(handle);
  list->closed = !list->engine;
}

void zeCommandListReset(ze_command_list_handle_t handle) {
  const auto list = lookup<List>(handle);
  list->closed = false;
  list->commands.clear();
}

// Commands run one after another, so a barrier has only its events to see to.
void zeCommandListAppendBarrier(ze_command_list_handle_t handle, ze_event_handle_t signal, uint32_t wait_count,
                                ze_event_handle_t* waits) {
  lookup<List>(handle)->append({}, {signal, wait_count, waits});
}

void zeCommandListAppendMemoryRangesBarrier(ze_command_list_handle_t handle, uint32_t count, const size_t* sizes,
                                            const void** ranges, ze_event_handle_t signal, uint32_t wait_count,
                                            ze_event_handle_t* waits) {
  const auto list = lookup<List>(handle);
  Command command;
  for (uint32_t i = 0; i < count; ++i) add_use(command.uses, *list->context, ranges[i], sizes[i], false);
  list->append(std::move(command), {signal, wait_count, waits});
}

// Hints are only checked.
void zeCommandListAppendMemoryPrefetch(ze_command_list_handle_t handle, const void* pointer, size_t size) {
  const auto list = lookup<List>(handle);
  require_allocation(*list->context, pointer, size);
  list->append({}, {});
}

void zeCommandListAppendMemAdvise(ze_command_list_handle_t handle, ze_device_handle_t device, const void* pointer,
                                  size_t size, ze_memory_advice_t) {
  lookup<List>(handle)->context->device(device);
  ze_test::zeCommandListAppendMemoryPrefetch(handle, pointer, size);
}

}  // namespace calrun::ze_test
