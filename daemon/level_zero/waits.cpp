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
  return [list, mark = list->mark()] {
    const ze_result_t status = list->has_passed(mark);
    // The driver also frees what it has kept for the list's commands.
    if (status == ZE_RESULT_SUCCESS) list->write_output();
    return status;
  };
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
    client.poller->add(
        {.rank = rank,
         .is_urgent = true,
         .query = [&client,
                   query = query_for(client, wait, subject)] { return for_poller(client.unless_hung(query())); },
         .action = signal,
         .subject = subject,
         .deadline = Clock::now() + std::chrono::nanoseconds(std::min(nanoseconds, kCentury))});
  } catch (const Failure& failure) {
    signal(failure.status);
  }
  client.poller->poll();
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

void Client::watch_work(const std::shared_ptr<WorkWatch>& watch) {
  const auto follow = [&](Wait wait, void* subject) {
    try {
      poller->add(
          {.query = [this, query = query_for(*this, wait, subject)] { return for_poller(unless_hung(query())); },
           .action = [this, watch](int32_t status) { note(status); },
           .subject = subject});
    } catch (const Failure& failure) {
      note(failure.status);
    }
  };
  for (auto* queue : all<ze_command_queue_handle_t>()) follow(Wait::kQueue, queue);
  for (auto* handle : all<ze_command_list_handle_t>()) {
    if (get(handle).state && list(handle)->is_immediate) follow(Wait::kList, handle);
  }
}

void Client::hold_lease(OutputRouter::Lease lease, Wait wait, void* subject) {
  const auto printing = wait == Wait::kList ? list(static_cast<ze_command_list_handle_t>(subject)) : nullptr;
  const auto query = [this, printing, has_ended = query_for(*this, wait, subject)] {
    const ze_result_t status = has_ended();
    const bool is_unwritten = status == ZE_RESULT_SUCCESS && printing && !printing->write_output();
    return for_poller(unless_hung(is_unwritten ? ZE_RESULT_NOT_READY : status));
  };
  poller->add({.is_urgent = true,
               .query = query,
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
  client.own(*made, driver().zeEventPoolDestroy,
             std::make_shared<PoolFacts>(PoolFacts{context, (description->flags & ZE_EVENT_POOL_FLAG_IPC) != 0}));
  return ZE_RESULT_SUCCESS;
}

ze_result_t custom::zexCounterBasedEventCreate2(Client& client, ze_context_handle_t context, ze_device_handle_t device,
                                                const zex_counter_based_event_desc_t* description,
                                                ze_event_handle_t* made) {
  const Context& known = client.context(context);
  require(drivers_own(HandleType::kContext, known.real) == known.real, kNotSupported);
  check(CALRUN_VENDORS(known.of_driver, zexCounterBasedEventCreate2)(known.real, for_driver(client, device),
                                                                     description, made));
  client.own(*made, driver().zeEventDestroy);
  return ZE_RESULT_SUCCESS;
}

int32_t handlers::QueryTimestamps([[maybe_unused]] Client& client, [[maybe_unused]] Request& request) {
#ifdef CALRUN_HAS_zeEventQueryKernelTimestampsExt
  auto* event = request.in.get<ze_event_handle_t>();
  auto* device = request.in.get<ze_device_handle_t>();
  client.get(event);
  client.get(device);
  const auto room = request.in.get<uint32_t>();
  uint32_t count = 0;
  check(driver().zeEventQueryKernelTimestampsExt(event, device, &count, nullptr));
  std::vector<ze_kernel_timestamp_result_t> times(std::min(room, count));
  std::vector<ze_synchronized_timestamp_result_ext_t> synchronised(times.size());
  if (!times.empty()) {
    ze_event_query_kernel_timestamps_results_ext_properties_t results{
        ZE_STRUCTURE_TYPE_EVENT_QUERY_KERNEL_TIMESTAMPS_RESULTS_EXT_PROPERTIES, nullptr, times.data(),
        synchronised.data()};
    check(driver().zeEventQueryKernelTimestampsExt(event, device, &(count = times.size()), &results));
  }
  put(request.out, count, times, synchronised);
  return ZE_RESULT_SUCCESS;
#else
  return kNotSupported;
#endif
}

#ifdef CALRUN_HAS_zeEventPoolGetContextHandle
ze_result_t custom::zeEventPoolGetContextHandle(Client& client, ze_event_pool_handle_t pool,
                                                ze_context_handle_t* context) {
  *context = client.state_of<PoolFacts>(pool).context;
  return ZE_RESULT_SUCCESS;
}
#endif

}  // namespace calrun::worker::level_zero
