#include "daemon/worker/backend.h"

#include <algorithm>
#include <thread>

#include "daemon/worker/activity.h"
#include "protocol/log.h"

namespace calrun::worker {
namespace {

class LongCall {
 public:
  explicit LongCall(const std::shared_ptr<ClientLink>& link) : link_(link), activity_(link) {
    if (link->long_calls >= limits::kLongCalls)
      throw Error(text("it has {} builds and waits under way, which is the limit", limits::kLongCalls));
    ++link->long_calls;
    activity_.launch();
  }
  LongCall(const LongCall&) = delete;
  LongCall& operator=(const LongCall&) = delete;
  ~LongCall() { --link_->long_calls; }

 private:
  std::shared_ptr<ClientLink> link_;
  Activity activity_;
};

}  // namespace

Timeout pause_before_poll(Clock::time_point last_change, bool is_urgent) {
  using namespace std::chrono_literals;
  // A bare driver spins for the whole wait. Past the first moments, a pause of 3% of it so far costs little.
  const auto waited = std::chrono::duration_cast<Timeout>(Clock::now() - last_change);
  if (is_urgent && waited < 2ms) return Timeout::zero();
  return std::clamp<Timeout>(waited / 32, 50us, 5ms);
}

std::optional<std::string> check_object_limit(size_t objects, std::string_view command) {
  if (objects < limits::kObjects) return std::nullopt;
  for (const char* verb : {"Create", "Alloc", "Load", "Add", "Instantiate", "Clone", "Reserve", "Open"}) {
    if (command.find(verb) != std::string_view::npos)
      return text("this process has {} objects and allocations, which is the limit", limits::kObjects);
  }
  return std::nullopt;
}

void check_watch_limit(size_t watches) {
  if (watches > limits::kWatches) throw ProtocolError("it has too many waits pending");
}

void run_in_background(std::function<void()> task) {
  std::thread([task = std::move(task)] {
    try {
      task();
    } catch (const std::exception& error) {
      log::error("{}", error.what());
    }
  }).detach();
}

void Request::answer_later(std::function<int32_t(Writer& out)> work) {
  if (!reply.ticket) throw ProtocolError("a call that must be waited for was posted");
  run_in_background([owed = reply, call = std::make_shared<LongCall>(reply.link), work = std::move(work)]() mutable {
    Writer payload;
    int32_t status = kServiceFailure;
    try {
      status = work(payload);
    } catch (const Failure& failure) {
      status = failure.status;
    } catch (const std::exception& error) {
      payload.clear();
      payload.put_array(std::string_view(error.what()));
    }
    // What the work retained must be released before the client can count references.
    work = nullptr;
    call.reset();
    owed.send(status, payload.bytes());
  });
  reply = {};
}

}  // namespace calrun::worker
