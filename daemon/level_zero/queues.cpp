// Queues, lists and their host steps.

#include "daemon/level_zero/forms.h"

namespace calrun::worker::level_zero {
namespace {

// The worker's thread must never wait, so every real queue is asynchronous. Each client's indices are turned by its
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
  if (!client.turns.contains(key))
    client.turns[key] = client.machine.next_turn(device, wanted.ordinal) % group.numQueues;
  wanted.index = (wanted.index + client.turns[key]) % group.numQueues;
  return wanted;
}

List& own_list(Client& client, ze_command_list_handle_t handle, ze_context_handle_t context) {
  const auto list = std::make_shared<List>(handle, context, client.context(context).spare_events, client.link);
  own(client, handle, driver().zeCommandListDestroy, list);
  return *list;
}

void watch_next_step(Client& client, const std::shared_ptr<List>& list) {
  const auto pay = [&client, list](ze_result_t status) {
    do {
      client.link->pay(list->due.front(), status);
      list->due.pop_front();
    } while (status != ZE_RESULT_SUCCESS && !list->due.empty());
    if (!list->due.empty()) watch_next_step(client, list);
  };
  client.watcher.add({list->handle, Watcher::kHousekeeping, [list] { return list->take_reached(); }, pay});
}

// Pays the tickets that no step has taken over, also if the command fails.
class OwedSteps {
 public:
  OwedSteps(Client& client, std::span<const Ticket> tickets) : client_(client), tickets_(tickets) {}
  OwedSteps(const OwedSteps&) = delete;
  OwedSteps& operator=(const OwedSteps&) = delete;
  ~OwedSteps() {
    for (const Ticket& ticket : tickets_) client_.link->pay(ticket, ZE_RESULT_ERROR_UNKNOWN);
  }

  void give_to(const std::shared_ptr<List>& list, size_t count) {
    if (count > tickets_.size()) throw ProtocolError("a host step has no ticket");
    check_watch_limit(list->due.size() + count);
    const bool is_watched = !list->due.empty();
    list->due.insert(list->due.end(), tickets_.begin(), tickets_.begin() + count);
    tickets_ = tickets_.subspan(count);
    client_.closed_gates += count;
    if (count != 0 && !is_watched) watch_next_step(client_, list);
  }

 private:
  Client& client_;
  std::span<const Ticket> tickets_;
};

}  // namespace

ze_result_t served::zeCommandQueueCreate(Client& client, ze_context_handle_t context, ze_device_handle_t device,
                                         const ze_command_queue_desc_t* wanted, ze_command_queue_handle_t* made) {
  const ze_command_queue_desc_t description = real_description(client, device, *wanted);
  check(driver().zeCommandQueueCreate(for_driver(client, context), device, &description, made));
  own(client, *made, driver().zeCommandQueueDestroy,
      std::make_shared<QueueFacts>(client.tenant.use(client.shared_device(device)), wanted->index, client.link));
  return ZE_RESULT_SUCCESS;
}

ze_result_t served::zeCommandListCreate(Client& client, ze_context_handle_t context, ze_device_handle_t device,
                                        const ze_command_list_desc_t* description, ze_command_list_handle_t* made) {
  check(driver().zeCommandListCreate(for_driver(client, context), for_driver(client, device), description, made));
  own_list(client, *made, context);
  return ZE_RESULT_SUCCESS;
}

ze_result_t served::zeCommandListCreateImmediate(Client& client, ze_context_handle_t context, ze_device_handle_t device,
                                                 const ze_command_queue_desc_t* wanted,
                                                 ze_command_list_handle_t* made) {
  const ze_command_queue_desc_t description = real_description(client, device, *wanted);
  check(driver().zeCommandListCreateImmediate(for_driver(client, context), device, &description, made));
  List& list = own_list(client, *made, context);
  list.device = &client.tenant.use(client.shared_device(device));
  list.is_immediate = true;
  list.index = wanted->index;
  return ZE_RESULT_SUCCESS;
}

ze_result_t served::zeCommandListReset(Client& client, ze_command_list_handle_t handle) {
  List& list = *client.list(handle);
  check(driver().zeCommandListReset(handle));
  if (!list.is_immediate) list.forget_steps();
  list.recorded = list.launches = list.bytes = 0;
  return ZE_RESULT_SUCCESS;
}

#ifdef CALRUN_HAS_zeCommandQueueGetIndex
ze_result_t served::zeCommandQueueGetIndex(Client& client, ze_command_queue_handle_t queue, uint32_t* index) {
  *index = client.ledger.state_of<QueueFacts>(queue).index;
  return ZE_RESULT_SUCCESS;
}

ze_result_t served::zeCommandListImmediateGetIndex(Client& client, ze_command_list_handle_t list, uint32_t* index) {
  require(client.list(list)->is_immediate);
  *index = client.list(list)->index;
  return ZE_RESULT_SUCCESS;
}

ze_result_t served::zeCommandListGetContextHandle(Client& client, ze_command_list_handle_t list,
                                                  ze_context_handle_t* context) {
  *context = client.list(list)->context;
  return ZE_RESULT_SUCCESS;
}
#endif

int32_t handlers::on_host_step(Client& client, Request& request) {
  auto* handle = request.in.get<ze_command_list_handle_t>();
  const auto given_waits = request.in.get_array<ze_event_handle_t>();
  OwedSteps owed(client, request.in.get_array<Ticket>());
  const auto list = client.list(handle);
  auto waits = all_for_driver(client, given_waits);
  client.note_command(handle);
  list->append_host_step(waits.size(), waits.empty() ? nullptr : waits.data());
  if (list->is_immediate) owed.give_to(list, 1);
  return ZE_RESULT_SUCCESS;
}

int32_t handlers::on_open_gate(Client& client, Request& request) {
  client.list(request.in.get<ze_command_list_handle_t>())->open_gate();
  if (client.closed_gates != 0) --client.closed_gates;
  client.watcher.expect_change();
  return ZE_RESULT_SUCCESS;
}

int32_t handlers::on_execute(Client& client, Request& request) {
  auto* queue = request.in.get<ze_command_queue_handle_t>();
  auto* fence = request.in.get<ze_fence_handle_t>();
  const auto given_lists = request.in.get_array<ze_command_list_handle_t>();
  OwedSteps owed(client, request.in.get_array<Ticket>());
  auto& facts = client.ledger.state_of<QueueFacts>(queue);
  // It also waits for what is submitted later, which costs some overlap but no command of ours.
  client.await_turn(facts.device, [&] {
    return [queue, held = std::weak_ptr(client.ledger.get(queue).state)] {
      return held.expired() || driver().zeCommandQueueSynchronize(queue, 0) != ZE_RESULT_NOT_READY;
    };
  });
  facts.activity.launch();
  auto lists = all_for_driver(client, given_lists);
  require(!lists.empty(), ZE_RESULT_ERROR_INVALID_SIZE);
  check(driver().zeCommandQueueExecuteCommandLists(queue, lists.size(), lists.data(), for_driver(client, fence)));
  for (ze_command_list_handle_t handle : lists) {
    const auto list = client.list(handle);
    owed.give_to(list, list->steps());
    client.tenant.record.launches.add(list->launches);
    client.tenant.record.bytes_moved.add(list->bytes);
  }
  client.watcher.expect_change();
  return ZE_RESULT_SUCCESS;
}

}  // namespace calrun::worker::level_zero
