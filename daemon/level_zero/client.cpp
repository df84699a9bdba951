#include "daemon/level_zero/client.h"

#include <thread>

#include "generated/level_zero/handlers.h"
#include "generated/level_zero/ops.h"
#include "protocol/text.h"

namespace calrun::worker::level_zero {

Client::~Client() {
  machine.print_desk.leave(this);
  finish_work();
  for (; turns_to_print != 0; --turns_to_print) {
    machine.print_desk.collect(this);
    machine.print_desk.end(this);
  }
  watcher = {};
  mappings.erase_if([](const Range& mapping) {
    driver().zeVirtualMemUnmap(mapping.real_context, reinterpret_cast<void*>(mapping.start), mapping.size);
    return true;
  });
  ledger.clear();
  free_memory();
}

// The API cannot cancel work, so whatever waits for the client is let through. Events that other processes can see are
// left alone, because those would take the signal for a result.
void Client::finish_work() {
  std::vector<std::function<ze_result_t()>> queries;
  for (ze_command_queue_handle_t queue : ledger.all<ze_command_queue_handle_t>()) {
    queries.emplace_back([queue] { return driver().zeCommandQueueSynchronize(queue, 0); });
  }
  const auto lists = ledger.all<ze_command_list_handle_t>();
  for (ze_command_list_handle_t handle : lists) {
    try {
      if (list(handle)->is_immediate)
        queries.emplace_back([held = list(handle), mark = list(handle)->mark()] { return held->has_passed(mark); });
    } catch (const Failure& failure) {
      if (failure.status == kDeviceLost) tenant.site.note_fault();
    }
  }
  const auto is_over = [&](const auto& query) {
    const ze_result_t status = query();
    if (status == kDeviceLost) tenant.site.note_fault();
    return status != ZE_RESULT_NOT_READY;
  };
  auto events = ledger.all<ze_event_handle_t>();
  std::erase_if(events, [&](ze_event_handle_t event) { return ledger.state_of<PoolFacts>(event).is_shared; });
  for (const Clock::time_point start = Clock::now(); std::erase_if(queries, is_over), !queries.empty();) {
    for (ze_command_list_handle_t handle : lists) list(handle)->open_all_gates();
    for (ze_event_handle_t event : events) driver().zeEventHostSignal(event);
    std::this_thread::sleep_for(pause_before_poll(start, false));
  }
}

void Client::free_memory() {
  ranges.erase_if([](const Range& range) {
    auto* start = reinterpret_cast<void*>(range.start);
    if (range.kind == Range::kPinned) driver().zeMemFree(range.real_context, start);
    if (range.kind == Range::kReserved) driver().zeVirtualMemFree(range.real_context, start, range.size);
    for (size_t i = 0; i < range.opened; ++i) driver().zeMemCloseIpcHandle(range.real_context, start);
    return true;
  });
}

int32_t Client::try_command(uint16_t op, Request& request) {
  try {
    return handle(op, *this, request);
  } catch (const Failure& failure) {
    request.out.clear();
    return failure.status;
  }
}

int32_t Client::execute(uint16_t op, Request& request) {
  if (const auto refusal = check_object_limit(ledger.size() + ranges.size(), op < kOpNames.size() ? kOpNames[op] : ""))
    throw Error(*refusal);
  const Reader arguments = request.in;
  int32_t status = try_command(op, request);
  const bool has_paid_tickets = static_cast<Op>(op) == Op::kExecute || static_cast<Op>(op) == Op::kHostStep;
  if (status == ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY && tenant.site.cache.release_all() && !has_paid_tickets) {
    request.in = arguments;
    request.out.clear();
    status = try_command(op, request);
  }
  if (status == kDeviceLost) tenant.site.note_fault();
  if (status != ZE_RESULT_SUCCESS && !request.reply.ticket) {
    // What the command would have signalled never will be.
    link->defer_error(Api::kLevelZero, op, status);
    watcher.cancel_waits();
    return ZE_RESULT_SUCCESS;
  }
  // One thread's flood of commands must not keep another's wait from ending.
  constexpr uint32_t kCommandsBetweenPolls = 32;
  if (++commands_ % kCommandsBetweenPolls == 0) watcher.poll();
  return status;
}

void Client::note_command(ze_command_list_handle_t handle_untrusted) {
  List& target = ledger.state_of<List>(handle_untrusted);
  if (!target.is_immediate) {
    require(++target.recorded <= limits::kObjects, ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY);
  } else {
    const auto make_fence = [&] {
      return [held = std::weak_ptr(list(handle_untrusted)), mark = target.mark()] {
        return held.expired() || held.lock()->has_passed(mark) != ZE_RESULT_NOT_READY;
      };
    };
    if (backlog.wants_sample()) backlog.follow(make_fence());
    await_turn(*target.device, make_fence);
    target.activity.launch();
  }
  target.has_unmarked_commands = true;
}

void Client::note_work(ze_command_list_handle_t handle_untrusted, uint64_t launches, uint64_t bytes) {
  List& target = ledger.state_of<List>(handle_untrusted);
  if (target.is_immediate) {
    tenant.record.launches.add(launches);
    tenant.record.bytes_moved.add(bytes);
  } else {
    target.launches += launches;
    target.bytes += bytes;
  }
}

int32_t handlers::on_describe_fault(Client& client, Request& request) {
  require(client.machine.has_fault());
  request.out.put_array(text("the device of worker {} has been lost{}", getpid(), client.tenant.site.note_fault()));
  return ZE_RESULT_SUCCESS;
}

void Client::collect_output() {
  if (turns_to_print == 0) return;
  keep_output(output, machine.print_desk.collect(this));
}

void Client::pay(Ticket ticket, ze_result_t status) {
  if (status == kDeviceLost) tenant.site.note_fault();
  collect_output();
  link->pay(ticket, status, output.empty() ? 0 : 1);
}

}  // namespace calrun::worker::level_zero
