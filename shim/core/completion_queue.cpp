#include "shim/core/completion_queue.h"

#include "shim/core/runtime_options.h"
#include "shim/core/threads.h"

namespace calrun::shim {

Token CompletionQueue::expect(Token token, Action action, Need need) {
  const bool needs_thread = token.queueing != Queueing::kHostCopy || need == Need::kUnasked;
  const std::lock_guard lock(actions_mutex_);
  channel_.check_lifeline();
  if (!has_thread_ && needs_thread) {
    start_thread(thread_name_, [this] { listen(); });
    has_thread_ = true;
  }
  actions_.emplace(token.word, std::move(action));
  if (needs_thread) has_work_.notify_one();
  return token;
}

void CompletionQueue::run_listed() {
  const std::lock_guard lock(run_mutex_);
  running_.store(true);
  auto& words = channel_.layout().words;
  // The stack has the newest on top. Turn it round in place: the worker is done with the links.
  uint32_t oldest = 0;
  for (uint32_t word = list_.top.exchange(0); word != 0;) {  // Pairs with the push in ClientLink::signal.
    const uint32_t older = words[word].next.exchange(oldest, std::memory_order_relaxed);
    oldest = std::exchange(word, older);
  }
  while (oldest != 0) {
    const uint32_t word = std::exchange(oldest, words[oldest].next.load(std::memory_order_relaxed));
    run(word, words[word].status.load(std::memory_order_relaxed));
  }
  running_.store(false);
}

void CompletionQueue::run(uint32_t word, int32_t status) {
  std::unique_lock lock(actions_mutex_);
  const auto action = actions_.extract(word);
  lock.unlock();
  // The application may have freed the memory of a transfer that it was told has failed.
  if (channel_.is_abandoned()) status = kServiceFailure;
  if (action) run_and_log([&] { action.mapped()(status); });
}

bool CompletionQueue::may_spin() {
  if (pause_ == Pause::kSleep || runtime_options().sync == RuntimeOptions::Sync::kInterrupt) return false;
  const std::lock_guard lock(actions_mutex_);
  return !actions_.empty();
}

void CompletionQueue::listen() {
  const auto is_due = [&] { return list_.top.load() != 0; };
  Spinner spinner;
  try {
    for (;;) {
      run_due();
      if (may_spin() && spinner.spin(is_due)) continue;
      if (sleep_on(list_.bell, kLivenessPeriod, is_due)) continue;
      // With nothing expected, there is nothing to wake up for.
      std::unique_lock lock(actions_mutex_);
      has_work_.wait(lock, [&] { return !actions_.empty(); });
      lock.unlock();
      channel_.check_alive();
    }
  } catch (const std::exception&) {
    fail_all();
  }
}

// The application may be waiting for a callback, which must come also when the work never will.
void CompletionQueue::fail_all() {
  run_due();
  const std::lock_guard running(run_mutex_);
  for (;;) {
    std::unique_lock lock(actions_mutex_);
    if (actions_.empty()) return;
    const uint32_t word = actions_.begin()->first;
    lock.unlock();
    run(word, kServiceFailure);
  }
}

}  // namespace calrun::shim
