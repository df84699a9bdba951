#pragma once

#include <condition_variable>
#include <functional>
#include <memory>
#include <mutex>
#include <vector>

#include "daemon/worker/poller.h"

namespace calrun::worker {

// Runs the commands that can block, each on a thread of its own, so that the ring is read meanwhile.
//
// A session's state has no lock. The session's thread lends it to such a command, and sleeps until the command ends or
// blocks. A command that has blocked borrows it again through a task of the poller's.
class BlockingCalls {
 public:
  // Not an error: the session catches it, and starts the command again on a thread of its own.
  struct NeedsOwnThread {};

  BlockingCalls(std::shared_ptr<ClientLink> link, Poller& poller) : link_(std::move(link)), poller_(poller) {}

  size_t size() const { return size_; }
  // Without the calling thread's own.
  size_t others() const { return size_ - (own_call != nullptr ? 1 : 0); }

  // While one lives, this thread's commands block where they are. It is for the worker's own, while the ring waits.
  class InPlace {
   public:
    InPlace() : before_(std::exchange(is_in_place, true)) {}
    InPlace(const InPlace&) = delete;
    InPlace& operator=(const InPlace&) = delete;
    ~InPlace() { is_in_place = before_; }

   private:
    bool before_;
  };
  // For the session's thread. What `command` throws is thrown there, now or from a later task.
  void start(std::function<void()> command);

  // The rest is for handlers. A handler must have changed nothing before its first call of these.
  static void require_own_thread();
  // Runs `work` while other commands go on. It must touch nothing of the session's.
  static void run_apart(const std::function<void()>& work);
  // Lets other commands go on until `is_met`.
  static void wait_apart(const std::function<bool()>& is_met);
  // Keeps an object until the command ends, if it is one of these: another command may release the object meanwhile.
  template <class Object>
  static void pin(const std::shared_ptr<Object>& object) {
    if (own_call != nullptr) [[unlikely]]
      own_call->pinned.push_back(object);
  }

  // Before the answer, from which on the client may count references.
  static void unpin() {
    if (own_call != nullptr) own_call->pinned.clear();
  }

 private:
  struct Call : std::enable_shared_from_this<Call> {
    explicit Call(BlockingCalls& its_owner) : owner(its_owner) {}
    void lend();
    void lend_soon();
    void borrow();
    void give_back();

    BlockingCalls& owner;
    std::mutex mutex;
    std::condition_variable changed;
    bool is_lent = false;
    std::vector<std::shared_ptr<void>> pinned;
    std::exception_ptr error;
  };

  static inline thread_local Call* own_call = nullptr;
  static inline thread_local bool is_in_place = false;
  std::shared_ptr<ClientLink> link_;
  Poller& poller_;
  size_t size_ = 0;
};

// Calls a function that can block in the driver, and returns its result.
template <class Function>
auto blocking(const Function& function) {
  decltype(function()) result{};
  BlockingCalls::run_apart([&] { result = function(); });
  return result;
}

// Runs `task` on a thread of its own, and logs what it throws.
void run_in_background(std::function<void()> task);

}  // namespace calrun::worker
