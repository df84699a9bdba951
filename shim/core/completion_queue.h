#pragma once

#include <condition_variable>
#include <functional>
#include <mutex>
#include <unordered_map>

#include "shim/core/completion.h"

namespace calrun::shim {

// Runs actions when the worker lists their completions, one at a time and in the worker's order.
// Its thread starts only when some action cannot wait for the application's next synchronisation. Once it runs, every
// action does within a liveness period.
class CompletionQueue {
 public:
  // Gets the completion's status, or kServiceFailure if the service is lost first.
  using Action = std::function<void(int32_t status)>;

  // What the thread does between actions while more are expected.
  enum class Pause { kSleep, kSpinFirst };

  CompletionQueue(Channel& channel, CompletionQueueLayout& list, const char* thread_name, Pause pause)
      : channel_(channel), list_(list), thread_name_(thread_name), pause_(pause) {}

  // `action` must keep the token's Completion alive.
  enum class Need { kWhenAsked, kUnasked };
  Token expect(Token token, Action action, Need need = Need::kWhenAsked);
  // On return, the actions of all that was listed before the call have run.
  void run_due() {
    // In this order: a thread sets `running_` before it empties the list.
    if (list_.top.load() != 0 || running_.load()) run_listed();
  }

 private:
  void run_listed();
  void run(uint32_t word, int32_t status);
  bool may_spin();
  void listen();
  void fail_all();

  Channel& channel_;
  CompletionQueueLayout& list_;
  const char* thread_name_;
  Pause pause_;
  std::mutex run_mutex_;
  std::atomic<bool> running_{false};
  std::mutex actions_mutex_;
  std::unordered_map<uint32_t, Action> actions_;
  std::condition_variable has_work_;
  bool has_thread_ = false;
};

}  // namespace calrun::shim
