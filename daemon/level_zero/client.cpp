#include "daemon/level_zero/client.h"

#include <thread>

#include "generated/level_zero/handlers.h"
#include "generated/level_zero/ops.h"
#include "protocol/base/text.h"

namespace calrun::worker::level_zero {

namespace {

int32_t code_for_unknown(ObjectKey key) {
  return key.value == 0 ? ZE_RESULT_ERROR_INVALID_NULL_HANDLE : ZE_RESULT_ERROR_INVALID_ARGUMENT;
}

}  // namespace

Client::Client(DriverState& its_driver_state, std::shared_ptr<ClientLink> its_link, Tenant& its_tenant)
    : ApiSession(kBuiltApi, {code_for_unknown, ZE_RESULT_ERROR_INVALID_ARGUMENT, ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY},
                 std::move(its_link), its_tenant),
      driver_state(its_driver_state) {}

Client::~Client() {
  std::vector<std::function<ze_result_t()>> queries;
  for (auto* queue : all<ze_command_queue_handle_t>())
    queries.emplace_back([queue] { return driver().zeCommandQueueSynchronize(queue, 0); });
  for (auto* handle : all<ze_command_list_handle_t>()) {
    try {
      if (list(handle)->is_immediate)
        queries.emplace_back([held = list(handle), mark = list(handle)->mark()] { return held->has_passed(mark); });
    } catch (const Failure& failure) {
      note(failure.status);
    }
  }
  const auto is_over = [&](const auto& query) {
    const ze_result_t status = unless_hung(query());
    note(status);
    return status != ZE_RESULT_NOT_READY;
  };
  wait_until([&] {
    std::erase_if(queries, is_over);
    if (!queries.empty()) unblock();
    return queries.empty();
  });
  poller->cancel_if([](const Poller::Watch& /*watch*/) { return true; });
  objects.clear();
  driver_state.remove_submitter(link);
}

SharedDevice& Client::use_device(ze_device_handle_t device) {
  used_devices_.insert(device);
  driver_state.add_submitter(link);
  return tenant.use(shared_device(device));
}

ze_result_t Client::unless_hung(ze_result_t status) {
  if (status != ZE_RESULT_NOT_READY) return status;
  if (const Clock::time_point now = Clock::now(); !is_hung_ && now >= next_look_for_hang_) {
    next_look_for_hang_ = now + std::chrono::milliseconds(500);
    is_hung_ = std::ranges::any_of(used_devices_,
                                   [](auto* device) { return driver().zeDeviceGetStatus(device) == kDeviceLost; });
  }
  return is_hung_ ? kDeviceLost : status;
}

// The API cannot cancel work, so whatever waits for the client is let through. Events that other processes can see are
// left alone, because those would take the signal for a result.
void Client::unblock() {
  for (auto* handle : all<ze_command_list_handle_t>()) list(handle)->open_all_gates();
  for (auto* event : all<ze_event_handle_t>()) {
    if (!get(event).state || !state_of<PoolFacts>(event).is_shared) driver().zeEventHostSignal(event);
  }
}

int32_t Client::execute(Request& request) {
  const auto attempt = [&]() -> int32_t {
    request.in = Reader(request.arguments);
    named.clear();
    request.out.clear();
    try {
      return handle(*this, request);
    } catch (const Explained&) {
      throw;
    } catch (const Failure& failure) {
      request.out.clear();
      return failure.status;
    }
  };
  // These take tokens or descriptors, which only a first attempt finds.
  const auto op = static_cast<Op>(request.op);
  const bool is_once = op == Op::kExecute || op == Op::kHostStep || op == Op::kExport || op == Op::kOpen;
  const int32_t status = is_once ? attempt() : with_all_memory(attempt);
  if (status == ZE_RESULT_SUCCESS || !request.is_posted()) return status;
  // What the command would have signalled never will be. The waits that end must find the cause.
  note(status);
  link->defer_error(request.op, status);
  poller->cancel_if([](const Poller::Watch& watch) { return watch.rank != Poller::kHousekeeping; });
  return ZE_RESULT_SUCCESS;
}

void Client::note_command(ze_command_list_handle_t handle_untrusted) {
  List& target = state_of<List>(handle_untrusted);
  if (!target.is_immediate) {
    require(++target.recorded <= limits::kObjects, ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY);
    for (const uint64_t address : named) {
      if (const Range* range = objects.range_at(address); range != nullptr && range->is_movable)
        target.movable_ranges.insert(range->serial);
    }
  } else {
    const auto make_fence = [&] {
      return [this, held = std::weak_ptr(list(handle_untrusted)), mark = target.mark()] {
        return held.expired() || unless_hung(held.lock()->has_passed(mark)) != ZE_RESULT_NOT_READY;
      };
    };
    if (backlog.wants_sample()) backlog.follow(make_fence());
    schedule(*target.device, make_fence);
    target.activity.launch();
    may_have_written = true;
  }
  target.has_unmarked_commands = true;
}

void Client::note_work(ze_command_list_handle_t handle_untrusted, uint64_t launches, uint64_t bytes) {
  List& target = state_of<List>(handle_untrusted);
  if (target.is_immediate) {
    tenant.record.launches.add(launches);
    tenant.record.bytes_moved.add(bytes);
  } else {
    target.launches += launches;
    target.bytes += bytes;
  }
}

}  // namespace calrun::worker::level_zero
