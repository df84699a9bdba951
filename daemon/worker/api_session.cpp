#include "daemon/worker/api_session.h"

#include <future>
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
  waits_for_leases_ = false;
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
  if (OutputRouter::Lease lease = router.try_lease(link, request.is_posted()); lease || !waits_for_leases_)
    return lease;

  if (!request.is_posted()) BlockingCalls::require_own_thread();
  auto granted = std::make_shared<std::promise<OutputRouter::Lease>>();
  std::future<OutputRouter::Lease> lease = granted->get_future();
  router.ask_for_lease(
      link, [granted = std::move(granted)](OutputRouter::Lease given) { granted->set_value(std::move(given)); });
  const auto is_granted = [&] { return lease.wait_for(0s) == std::future_status::ready; };
  wait_until([&, deadline = Clock::now() + 5s] {
    router.poll();
    return is_granted() || !waits_for_leases_ || Clock::now() > deadline;
  });
  if (is_granted()) return lease.get();
  waits_for_leases_ = false;
  link->remark(
      "another client's printing kernel has run for 5 s, so this process no longer waits for such kernels, and kernel "
      "output may reach the wrong process; CAL_GROUP keeps clients apart");
  return nullptr;
}

void ApiSession::offer_to_cache(const Range& range) const {
  if (range.reusable_as && tenant.worker.cache.wants(range.size))
    tenant.cache(*range.reusable_as, {range.start, range.state, range.clear, nullptr, range.uses});
}

}  // namespace calrun::worker
