// Events, and waiting for them and for fences, queues and lists.

#include "daemon/level_zero/marshallers.h"

namespace calrun::worker::level_zero {
namespace {

template <IsHandle Handle>
std::function<ze_result_t()> without_waiting(Client& client, void* subject,
                                             ze_result_t (*synchronise)(Handle, uint64_t)) {
  auto* handle = static_cast<Handle>(subject);
  client.get(handle);
  return [synchronise, handle] { return synchronise(handle, 0); };
}

std::function<ze_result_t()> query_for(Client& client, Wait wait, void* subject) {
  if (wait == Wait::kEvent) return without_waiting(client, subject, driver().zeEventHostSynchronize);
  if (wait == Wait::kFence) return without_waiting(client, subject, driver().zeFenceHostSynchronize);
  if (wait == Wait::kQueue) {
    auto* queue = static_cast<ze_command_queue_handle_t>(subject);
    return [queue, &facts = client.state_of<QueueFacts>(queue)] {
      const ze_result_t status = driver().zeCommandQueueSynchronize(queue, 0);
      if (status == ZE_RESULT_SUCCESS) facts.activity.finish_through();
      return status;
    };
  }
  const auto list = client.list(static_cast<ze_command_list_handle_t>(subject));
  require(list->is_immediate);
  return [list, mark = list->mark()] { return list->has_passed(mark); };
}

void watch_for_client(Client& client, Poller::Rank rank, Wait wait, void* subject, uint64_t nanoseconds, Reader& in) {
  constexpr uint64_t kCentury = uint64_t{3} << 60;
  const auto signal = [&client, token = std::make_shared<CompletionToken>(client.take_token(in))](int32_t status) {
    client.note(status);
    client.tenant.worker.output_router.collect(client.link);
    token->signal(status == Poller::kPending ? ZE_RESULT_NOT_READY : status);
  };
  // After a posted command has failed, a wait may be for nothing. The client takes the error instead.
  if (client.link->layout().deferred.load().status != 0) nanoseconds = 0;
  try {
    client.poller->add({.rank = rank,
                        .is_urgent = true,
                        .query = [query = query_for(client, wait, subject)] { return for_poller(query()); },
                        .action = signal,
                        .subject = subject,
                        .deadline = Clock::now() + std::chrono::nanoseconds(std::min(nanoseconds, kCentury))});
  } catch (const Failure& failure) {
    signal(failure.status);
  }
  client.poller->poll();
}

void own_pool(Client& client, ze_event_pool_handle_t pool, ze_result_t (*destroy)(ze_event_pool_handle_t),
              PoolFacts facts) {
  client.own(pool, destroy, std::make_shared<PoolFacts>(facts));
}

}  // namespace

int32_t handlers::Await(Client& client, Request& request) {
  const auto wait = request.in.get<Wait>();
  auto* subject = request.in.get<void*>();
  const auto nanoseconds = request.in.get<uint64_t>();
  if (nanoseconds != 0) client.tenant.record.waits.add();
  watch_for_client(client, Poller::kWait, wait, subject, nanoseconds, request.in);
  return ZE_RESULT_SUCCESS;
}

// The watch ends after a while, so that an event that nobody asks about any more costs nothing.
int32_t handlers::Query(Client& client, Request& request) {
  constexpr uint64_t kSecond = 1'000'000'000;
  const auto wait = request.in.get<Wait>();
  auto* subject = request.in.get<void*>();
  watch_for_client(client, Poller::kNews, wait, subject, kSecond, request.in);
  return ZE_RESULT_SUCCESS;
}

void Client::hold_lease(OutputRouter::Lease lease, Wait wait, void* subject) {
  poller->add({.is_urgent = true,
               .query = [query = query_for(*this, wait, subject)] { return for_poller(query()); },
               .action = [lease = std::move(lease)](int32_t /*status*/) mutable { lease = nullptr; },
               .subject = subject});
}

ze_result_t custom::zeEventHostSignal(Client& client, ze_event_handle_t event) {
  check(driver().zeEventHostSignal(for_driver(client, event)));
  // A query that follows this call must not find its old answer.
  client.poller->poll();
  client.poller->expect_change();
  return ZE_RESULT_SUCCESS;
}

ze_result_t custom::zeEventPoolCreate(Client& client, ze_context_handle_t context,
                                      const ze_event_pool_desc_t* description, uint32_t count,
                                      ze_device_handle_t* devices, ze_event_pool_handle_t* made) {
  require(devices != nullptr || count == 0, ZE_RESULT_ERROR_INVALID_SIZE);
  all_for_driver<ze_device_handle_t>(client, {devices, count});
  check(driver().zeEventPoolCreate(for_driver(client, context), description, count, devices, made));
  own_pool(client, *made, driver().zeEventPoolDestroy, {context, (description->flags & ZE_EVENT_POOL_FLAG_IPC) != 0});
  return ZE_RESULT_SUCCESS;
}

ze_result_t custom::zeEventPoolGetIpcHandle(Client& client, ze_event_pool_handle_t pool,
                                            ze_ipc_event_pool_handle_t* handle) {
  check(driver().zeEventPoolGetIpcHandle(for_driver(client, pool), handle));
  client.driver_state.add_export(bytes_of(*handle));
  return ZE_RESULT_SUCCESS;
}

ze_result_t custom::zeEventPoolOpenIpcHandle(Client& client, ze_context_handle_t context,
                                             ze_ipc_event_pool_handle_t handle, ze_event_pool_handle_t* made) {
  require(client.driver_state.is_exported(bytes_of(handle)), kNotSupported);
  check(driver().zeEventPoolOpenIpcHandle(for_driver(client, context), handle, made));
  own_pool(client, *made, driver().zeEventPoolCloseIpcHandle, {context, true});
  return ZE_RESULT_SUCCESS;
}

#ifdef CALRUN_HAS_zeEventPoolPutIpcHandle
ze_result_t custom::zeEventPoolPutIpcHandle(Client& client, ze_context_handle_t context,
                                            ze_ipc_event_pool_handle_t handle) {
  require(client.driver_state.is_exported(bytes_of(handle)));
  return driver().zeEventPoolPutIpcHandle(for_driver(client, context), handle);
}
#endif

#ifdef CALRUN_HAS_zeEventPoolGetContextHandle
ze_result_t custom::zeEventPoolGetContextHandle(Client& client, ze_event_pool_handle_t pool,
                                                ze_context_handle_t* context) {
  *context = client.state_of<PoolFacts>(pool).context;
  return ZE_RESULT_SUCCESS;
}
#endif

}  // namespace calrun::worker::level_zero
