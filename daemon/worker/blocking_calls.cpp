#include "daemon/worker/blocking_calls.h"

#include <thread>

#include "daemon/worker/request.h"
#include "protocol/base/limits.h"
#include "protocol/base/log.h"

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

void BlockingCalls::Call::lend() {
  std::unique_lock lock(mutex);
  is_lent = true;
  changed.notify_one();
  changed.wait(lock, [&] { return !is_lent; });
  if (error) std::rethrow_exception(std::exchange(error, nullptr));
}

void BlockingCalls::Call::lend_soon() {
  owner.poller_.add_task([call = shared_from_this()] { call->lend(); });
}

void BlockingCalls::Call::borrow() {
  std::unique_lock lock(mutex);
  changed.wait(lock, [&] { return is_lent; });
}

void BlockingCalls::Call::give_back() {
  const std::lock_guard lock(mutex);
  is_lent = false;
  changed.notify_one();
}

void BlockingCalls::start(std::function<void()> command) {
  const auto call = std::make_shared<Call>(*this);
  run_in_background([call, command = std::move(command)]() mutable {
    own_call = call.get();
    call->borrow();
    try {
      std::exchange(command, nullptr)();
    } catch (const std::exception&) {
      call->error = std::current_exception();
    }
    unpin();
    --call->owner.size_;
    call->give_back();
  });
  ++size_;
  call->lend();
}

void BlockingCalls::require_own_thread() {
  if (own_call != nullptr || is_in_place) return;
  if (Request::current->is_posted()) throw ProtocolError("a call that must be waited for was posted");
  throw NeedsOwnThread();  // NOLINT(hicpp-exception-baseclass): no handler of errors may catch it
}

void BlockingCalls::run_apart(const std::function<void()>& work) {
  if (is_in_place) return work();
  require_own_thread();
  Call& call = *own_call;
  Activity activity(call.owner.link_, Activity::kOnHost);
  activity.launch();
  call.give_back();
  std::exception_ptr error;
  try {
    work();
  } catch (const std::exception&) {
    error = std::current_exception();
  }
  call.lend_soon();
  call.borrow();
  if (error) std::rethrow_exception(error);
}

void BlockingCalls::wait_apart(const std::function<bool()>& is_met) {
  while (!is_met()) {
    require_own_thread();
    Call& call = *own_call;
    call.owner.poller_.add({.query = [&] { return is_met() ? 0 : Poller::kPending; },
                            .action = [&](int32_t /*status*/) { call.lend_soon(); }});
    call.give_back();
    call.borrow();
  }
}

}  // namespace calrun::worker
