// Events, and waiting for them and for fences, queues and lists.

#include "daemon/level_zero/forms.h"

namespace calrun::worker::level_zero {
namespace {

template <IsHandle Handle>
std::function<ze_result_t()> without_waiting(Client& client, void* subject,
                                             ze_result_t (*synchronise)(Handle, uint64_t)) {
  auto* handle = static_cast<Handle>(subject);
  client.ledger.get(handle);
  return [synchronise, handle] { return synchronise(handle, 0); };
}

std::function<ze_result_t()> query_for(Client& client, Wait wait, void* subject) {
  if (wait == Wait::kEvent) return without_waiting(client, subject, driver().zeEventHostSynchronize);
  if (wait == Wait::kFence) return without_waiting(client, subject, driver().zeFenceHostSynchronize);
  if (wait == Wait::kQueue) {
    auto* queue = static_cast<ze_command_queue_handle_t>(subject);
    return [queue, &facts = client.ledger.state_of<QueueFacts>(queue)] {
      const ze_result_t status = driver().zeCommandQueueSynchronize(queue, 0);
      if (status == ZE_RESULT_SUCCESS) facts.activity.finish_through();
      return status;
    };
  }
  const auto list = client.list(static_cast<ze_command_list_handle_t>(subject));
  require(list->is_immediate);
  return [list, mark = list->mark()] { return list->has_passed(mark); };
}

void watch_for_client(Client& client, Watcher::Rank rank, Wait wait, void* subject, uint64_t nanoseconds,
                      Ticket ticket) {
  constexpr uint64_t kCentury = uint64_t{3} << 60;
  // After a posted command has failed, a wait may be for nothing. The client takes the error instead.
  if (client.link->layout().deferred.load().present != 0) nanoseconds = 0;
  try {
    client.watcher.add({subject, rank, query_for(client, wait, subject),
                        [&client, ticket](ze_result_t status) { client.pay(ticket, status); },
                        Clock::now() + std::chrono::nanoseconds(std::min(nanoseconds, kCentury))});
  } catch (const Failure& failure) {
    client.pay(ticket, static_cast<ze_result_t>(failure.status));
  }
  client.watcher.poll();
}

void own_pool(Client& client, ze_event_pool_handle_t pool, ze_result_t (*destroy)(ze_event_pool_handle_t),
              PoolFacts facts) {
  own(client, pool, destroy, std::make_shared<PoolFacts>(facts));
}

}  // namespace

int32_t handlers::on_await(Client& client, Request& request) {
  const auto wait = request.in.get<Wait>();
  auto* subject = request.in.get<void*>();
  const auto nanoseconds = request.in.get<uint64_t>();
  if (nanoseconds != 0) client.tenant.record.waits.add();
  watch_for_client(client, Watcher::kWait, wait, subject, nanoseconds, request.in.get<Ticket>());
  return ZE_RESULT_SUCCESS;
}

// The watch ends after a while, so that an event that nobody asks about any more costs nothing.
int32_t handlers::on_query(Client& client, Request& request) {
  constexpr uint64_t kSecond = 1'000'000'000;
  const auto wait = request.in.get<Wait>();
  auto* subject = request.in.get<void*>();
  watch_for_client(client, Watcher::kNews, wait, subject, kSecond, request.in.get<Ticket>());
  return ZE_RESULT_SUCCESS;
}

int32_t handlers::on_begin_printing(Client& client, Request& request) {
  PrintDesk& desk = client.machine.print_desk;
  const bool is_patient = request.in.get<uint8_t>() != 0;
  const bool has_turn = is_patient ? desk.await_turn(&client, [&] { client.watcher.poll(); }) : desk.try_begin(&client);
  client.turns_to_print += has_turn ? 1 : 0;
  if (!has_turn) request.out.put_string(PrintDesk::kGaveUp);
  return ZE_RESULT_SUCCESS;
}

int32_t handlers::on_end_printing(Client& client, Request& request) {
  const auto wait = request.in.get<Wait>();
  auto* subject = request.in.get<void*>();
  const auto end_turn = [&client](ze_result_t /*status*/) {
    if (client.turns_to_print == 0) return;
    client.collect_output();
    --client.turns_to_print;
    client.machine.print_desk.end(&client);
  };
  try {
    client.watcher.add({subject, Watcher::kHousekeeping, query_for(client, wait, subject), end_turn});
  } catch (const Failure&) {
    end_turn(ZE_RESULT_SUCCESS);
  }
  return ZE_RESULT_SUCCESS;
}

int32_t handlers::on_take_output(Client& client, Request& request) {
  request.out.put_array(std::exchange(client.output, {}));
  return ZE_RESULT_SUCCESS;
}

ze_result_t served::zeEventHostSignal(Client& client, ze_event_handle_t event) {
  check(driver().zeEventHostSignal(for_driver(client, event)));
  // A query that follows this call must not find its old answer.
  client.watcher.poll();
  client.watcher.expect_change();
  return ZE_RESULT_SUCCESS;
}

ze_result_t served::zeEventPoolCreate(Client& client, ze_context_handle_t context,
                                      const ze_event_pool_desc_t* description, uint32_t count,
                                      ze_device_handle_t* devices, ze_event_pool_handle_t* made) {
  require(devices != nullptr || count == 0, ZE_RESULT_ERROR_INVALID_SIZE);
  all_for_driver<ze_device_handle_t>(client, {devices, count});
  check(driver().zeEventPoolCreate(for_driver(client, context), description, count, devices, made));
  own_pool(client, *made, driver().zeEventPoolDestroy, {context, (description->flags & ZE_EVENT_POOL_FLAG_IPC) != 0});
  return ZE_RESULT_SUCCESS;
}

ze_result_t served::zeEventPoolGetIpcHandle(Client& client, ze_event_pool_handle_t pool,
                                            ze_ipc_event_pool_handle_t* handle) {
  check(driver().zeEventPoolGetIpcHandle(for_driver(client, pool), handle));
  client.machine.add_export(bytes_of(*handle));
  return ZE_RESULT_SUCCESS;
}

ze_result_t served::zeEventPoolOpenIpcHandle(Client& client, ze_context_handle_t context,
                                             ze_ipc_event_pool_handle_t handle, ze_event_pool_handle_t* made) {
  require(client.machine.is_exported(bytes_of(handle)), kNotSupported);
  check(driver().zeEventPoolOpenIpcHandle(for_driver(client, context), handle, made));
  own_pool(client, *made, driver().zeEventPoolCloseIpcHandle, {context, true});
  return ZE_RESULT_SUCCESS;
}

#ifdef CALRUN_HAS_zeEventPoolPutIpcHandle
ze_result_t served::zeEventPoolPutIpcHandle(Client& client, ze_context_handle_t context,
                                            ze_ipc_event_pool_handle_t handle) {
  require(client.machine.is_exported(bytes_of(handle)));
  return driver().zeEventPoolPutIpcHandle(for_driver(client, context), handle);
}
#endif

#ifdef CALRUN_HAS_zeEventPoolGetContextHandle
ze_result_t served::zeEventPoolGetContextHandle(Client& client, ze_event_pool_handle_t pool,
                                                ze_context_handle_t* context) {
  *context = client.ledger.state_of<PoolFacts>(pool).context;
  return ZE_RESULT_SUCCESS;
}
#endif

}  // namespace calrun::worker::level_zero
