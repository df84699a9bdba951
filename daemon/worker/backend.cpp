#include "daemon/worker/backend.h"

#include <thread>

#include "protocol/log.h"

namespace calrun::worker {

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
