#include "daemon/worker/api_session.h"

#include <future>
#include "daemon/worker/driver_library.h"
#include "protocol/base/log.h"

namespace calrun::worker {

using namespace std::chrono_literals;

void ApiSession::poll() {
  poller->poll();
  poller->run_tasks();
}

void ApiSession::abandon() {
  tenant.worker.output_router.leave(link);
  backlog.clear();
  is_abandoned_ = true;
  while (blocking_calls.size() != 0) {
    try {
      wait_until([&] {
        if (blocking_calls.size() != 0) unblock();
        return blocking_calls.size() == 0;
      });
    } catch (const std::exception& error) {
      log::debug("a command of a client that has gone has failed: {}", error.what());
    }
  }
}

void ApiSession::report_missing_drivers() const {
  // A worker serves one API.
  static const std::vector<std::string> lines = failures_to_load(api_.descriptor);
  for (const std::string& line : lines) link->remark(line);
}

void ApiSession::note_failure(int32_t status) {
  if (!api_.codes.is_fatal(status) || std::exchange(knows_of_fault_, true)) return;
  const std::string attribution = tenant.worker.note_fault();
  link->remark(text("{}{}; new processes get a fresh worker, and CAL_GROUP keeps clients apart", describe_fault(status),
                    attribution));
}

void ApiSession::wait_until(const std::function<bool()>& is_met) {
  const Request* request = Request::current;
  if (request != nullptr && !request->is_posted()) return BlockingCalls::wait_apart(is_met);
  // Tasks do not run in the middle of a command, so then their request for a poll is left standing.
  const auto is_called = [&] { return request == nullptr && link->take_poll_request(); };
  while (request != nullptr ? poller->poll() : poll(), !is_met())
    sleep_on(link->layout().ring.has_commands, std::min(poller->pause(false), poll_period()), is_called);
}

OutputRouter::Lease ApiSession::lease_output() {
  OutputRouter& router = tenant.worker.output_router;
  Request& request = *Request::current;
  request.validates = !link->layout().shares_output;
  // A posted launch was sent before another client could print. To make it wait would hold up the ring.
  if (OutputRouter::Lease lease = router.try_lease(link, request.is_posted()); lease || is_abandoned_) return lease;

  if (!request.is_posted()) BlockingCalls::require_own_thread();
  auto granted = std::make_shared<std::promise<OutputRouter::Lease>>();
  std::future<OutputRouter::Lease> lease = granted->get_future();
  router.ask_for_lease(
      link, [granted = std::move(granted)](OutputRouter::Lease given) { granted->set_value(std::move(given)); });
  const auto is_granted = [&] { return lease.wait_for(0s) == std::future_status::ready; };
  ++link->layout().awaited_leases;
  wait_until([&] {
    router.poll();
    return is_granted() || is_abandoned_;
  });
  --link->layout().awaited_leases;
  return is_granted() ? lease.get() : nullptr;
}

void ApiSession::await_room(SharedDevice& device, uint64_t bytes) {
  const auto is_settled = [&] {
    return returns_.use_count() == 1 || bytes <= tenant.free_within_limit(UINT64_MAX, &device);
  };
  if (!tenant.is_limited() || is_settled()) return;
  // A kernel that uses the memory may be waiting for the host, which nothing shows.
  wait_until([&, deadline = Clock::now() + (hasten_returns() ? 30s : 100ms)] {
    return is_settled() || is_abandoned_ || Clock::now() > deadline;
  });
}

bool ApiSession::reclaim_memory_of(Reaper& reaper) {
  const bool had_any = tenant.worker.cache.release_all() || !reaper.drain({});
  // The reaper may be waiting for a later command of this client's.
  if (!reaper.drain(5ms) && Request::current != nullptr && !Request::current->is_posted())
    return blocking([&] { return reaper.drain(1min); });
  return had_any;
}

Tenant::Charge ApiSession::until_returned(Tenant::Charge charge) {
  return std::make_shared<std::pair<std::shared_ptr<char>, Tenant::Charge>>(returns_, std::move(charge));
}

bool ApiSession::offer_to_cache(const Range& range) const {
  if (!range.reusable_as || range.suspended || !tenant.worker.cache.wants(range.size)) return false;
  tenant.cache(*range.reusable_as, {range.start, range.state, range.clear, nullptr, range.uses});
  return true;
}

}  // namespace calrun::worker
