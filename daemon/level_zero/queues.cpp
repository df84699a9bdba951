// Queues, lists and their host steps.

#include "daemon/level_zero/marshallers.h"

namespace calrun::worker::level_zero {
namespace {

// The worker's thread must never wait, so every real queue is asynchronous. Each client's indices are rotated by its
// place among the clients of that group, which spreads the many that ask for engine 0.
ze_command_queue_desc_t real_description(Client& client, ze_device_handle_t device, ze_command_queue_desc_t wanted) {
  if (wanted.mode == ZE_COMMAND_QUEUE_MODE_SYNCHRONOUS) wanted.mode = ZE_COMMAND_QUEUE_MODE_ASYNCHRONOUS;
  const auto groups =
      ask_all(tagged<ze_command_queue_group_properties_t>(ZE_STRUCTURE_TYPE_COMMAND_QUEUE_GROUP_PROPERTIES),
              driver().zeDeviceGetCommandQueueGroupProperties, for_driver(client, device));
  if (wanted.ordinal >= groups.size() || wanted.index >= groups[wanted.ordinal].numQueues) return wanted;
  const ze_command_queue_group_properties_t& group = groups[wanted.ordinal];
  const bool computes = (group.flags & ZE_COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COMPUTE) != 0;
  if ((computes ? client.settings.spreads_compute : client.settings.spreads_copies) == 0) return wanted;
  const std::pair key(device, wanted.ordinal);
  if (!client.rotations.contains(key))
    client.rotations[key] = client.driver_state.next_rotation(device, wanted.ordinal) % group.numQueues;
  wanted.index = (wanted.index + client.rotations[key]) % group.numQueues;
  return wanted;
}

List& own_list(Client& client, ze_command_list_handle_t handle, ze_context_handle_t context) {
  const auto list = std::make_shared<List>(handle, context, client.context(context).spare_events, client.link);
  client.own(handle, driver().zeCommandListDestroy, list);
  return *list;
}

void watch_next_step(Client& client, const std::shared_ptr<List>& list) {
  const auto signal = [&client, list](int32_t status) {
    list->due.front().signal(status);
    list->due.pop_front();
    if (status != ZE_RESULT_SUCCESS) list->due.clear();
    if (!list->due.empty()) watch_next_step(client, list);
  };
  client.poller->add({.is_urgent = true,
                      .query = [&client, list] { return for_poller(client.unless_hung(list->take_reached())); },
                      .action = signal,
                      .subject = list->handle});
}

std::deque<CompletionToken> take_tokens(Client& client, Reader& in) {
  std::deque<CompletionToken> tokens;
  for (const Token token : in.get_array<Token>()) tokens.emplace_back(client.link, token);
  return tokens;
}

// The first `count` tokens are for the list's next steps.
void expect_steps(Client& client, const std::shared_ptr<List>& list, size_t count,
                  std::deque<CompletionToken>& tokens) {
  if (count > tokens.size() || list->due.size() + count > limits::kWatches)
    throw ProtocolError("its host steps and their tokens do not add up");
  if (count != 0 && list->due.empty()) watch_next_step(client, list);
  client.closed_gates += count;
  for (; count != 0; --count, tokens.pop_front()) list->due.push_back(std::move(tokens.front()));
}

}  // namespace

ze_result_t custom::zeCommandQueueCreate(Client& client, ze_context_handle_t context, ze_device_handle_t device,
                                         const ze_command_queue_desc_t* wanted, ze_command_queue_handle_t* made) {
  const ze_command_queue_desc_t description = real_description(client, device, *wanted);
  check(driver().zeCommandQueueCreate(for_driver(client, context), device, &description, made));
  client.own(*made, driver().zeCommandQueueDestroy,
             std::make_shared<QueueFacts>(client.use_device(device), wanted->index, client.link));
  return ZE_RESULT_SUCCESS;
}

ze_result_t custom::zeCommandListCreate(Client& client, ze_context_handle_t context, ze_device_handle_t device,
                                        const ze_command_list_desc_t* description, ze_command_list_handle_t* made) {
  check(driver().zeCommandListCreate(for_driver(client, context), for_driver(client, device), description, made));
  own_list(client, *made, context);
  return ZE_RESULT_SUCCESS;
}

ze_result_t custom::zeCommandListCreateImmediate(Client& client, ze_context_handle_t context, ze_device_handle_t device,
                                                 const ze_command_queue_desc_t* wanted,
                                                 ze_command_list_handle_t* made) {
  const ze_command_queue_desc_t description = real_description(client, device, *wanted);
  check(driver().zeCommandListCreateImmediate(for_driver(client, context), device, &description, made));
  List& list = own_list(client, *made, context);
  list.device = &client.use_device(device);
  list.is_immediate = true;
  list.index = wanted->index;
  return ZE_RESULT_SUCCESS;
}

ze_result_t custom::zeCommandListReset(Client& client, ze_command_list_handle_t handle) {
  List& list = *client.list(handle);
  check(driver().zeCommandListReset(handle));
  if (!list.is_immediate) list.forget_steps();
  client.get(handle).traits = {};
  list.recorded = list.launches = list.bytes = 0;
  list.movable_ranges.clear();
  return ZE_RESULT_SUCCESS;
}

#ifdef CALRUN_HAS_zeCommandQueueGetIndex
ze_result_t custom::zeCommandQueueGetIndex(Client& client, ze_command_queue_handle_t queue, uint32_t* index) {
  *index = client.state_of<QueueFacts>(queue).index;
  return ZE_RESULT_SUCCESS;
}

ze_result_t custom::zeCommandListImmediateGetIndex(Client& client, ze_command_list_handle_t list, uint32_t* index) {
  require(client.list(list)->is_immediate);
  *index = client.list(list)->index;
  return ZE_RESULT_SUCCESS;
}

ze_result_t custom::zeCommandListGetContextHandle(Client& client, ze_command_list_handle_t list,
                                                  ze_context_handle_t* context) {
  *context = client.list(list)->context;
  return ZE_RESULT_SUCCESS;
}
#endif

int32_t handlers::HostStep(Client& client, Request& request) {
  auto* handle = request.in.get<ze_command_list_handle_t>();
  const auto given_waits = request.in.get_array<ze_event_handle_t>();
  std::deque<CompletionToken> tokens = take_tokens(client, request.in);
  const auto list = client.list(handle);
  auto waits = all_for_driver(client, given_waits);
  client.note_command(handle);
  list->append_host_step(waits.size(), waits.empty() ? nullptr : waits.data());
  if (list->is_immediate) expect_steps(client, list, 1, tokens);
  return ZE_RESULT_SUCCESS;
}

int32_t handlers::OpenGate(Client& client, Request& request) {
  client.list(request.in.get<ze_command_list_handle_t>())->open_gate();
  if (client.closed_gates != 0) --client.closed_gates;
  client.poller->expect_change();
  return ZE_RESULT_SUCCESS;
}

int32_t handlers::Execute(Client& client, Request& request) {
  auto* queue = request.in.get<ze_command_queue_handle_t>();
  auto* fence = request.in.get<ze_fence_handle_t>();
  const auto given_lists = request.in.get_array<ze_command_list_handle_t>();
  const auto may_print = [&](auto* list) {
    const Object* known = client.objects.find(key_of(list));
    return known != nullptr && known->traits.may_print;
  };
  OutputRouter::Lease lease = std::ranges::any_of(given_lists, may_print) ? client.lease_output() : nullptr;
  std::deque<CompletionToken> tokens = take_tokens(client, request.in);
  auto& facts = client.state_of<QueueFacts>(queue);
  // It also waits for what is submitted later, which costs some overlap but no command of ours.
  client.schedule(facts.device, [&] {
    return [&client, queue, held = std::weak_ptr(client.get(queue).state)] {
      return held.expired() || client.unless_hung(driver().zeCommandQueueSynchronize(queue, 0)) != ZE_RESULT_NOT_READY;
    };
  });
  facts.activity.launch();
  client.may_have_written = true;
  auto lists = all_for_driver(client, given_lists);
  require(!lists.empty(), ZE_RESULT_ERROR_INVALID_SIZE);
  check(driver().zeCommandQueueExecuteCommandLists(queue, lists.size(), lists.data(), for_driver(client, fence)));
  for (ze_command_list_handle_t handle : lists) {
    const auto list = client.list(handle);
    expect_steps(client, list, list->steps(), tokens);
    client.tenant.record.launches.add(list->launches);
    client.tenant.record.bytes_moved.add(list->bytes);
  }
  if (lease) client.hold_lease(std::move(lease), Wait::kQueue, queue);
  client.poller->expect_change();
  return ZE_RESULT_SUCCESS;
}

}  // namespace calrun::worker::level_zero
