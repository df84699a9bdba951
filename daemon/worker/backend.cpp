#include "daemon/worker/backend.h"

#include <algorithm>
#include <thread>

#include "protocol/log.h"

namespace calrun::worker {

Timeout pause_before_poll(Clock::time_point last_change, bool is_urgent) {
  using namespace std::chrono_literals;
  // A bare driver spins for the whole wait. Past the first moments, a pause of 3% of it so far costs little.
  const auto waited = std::chrono::duration_cast<Timeout>(Clock::now() - last_change);
  if (is_urgent && waited < 2ms) return Timeout::zero();
  return std::clamp<Timeout>(waited / 32, 50us, 5ms);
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
  run_in_background([owed = reply, work = std::move(work)]() mutable {
    Writer payload;
    int32_t status = kServiceFailure;
    try {
      status = work(payload);
    } catch (const Failure& failure) {
      status = failure.status;
    } catch (const std::exception& error) {
      log::error("{}", error.what());
    }
    // What the work retained must be released before the client can count references.
    work = nullptr;
    owed.send(status, payload.bytes());
  });
  reply = {};
}

}  // namespace calrun::worker
