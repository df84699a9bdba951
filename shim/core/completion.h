#pragma once

#include <mutex>
#include <utility>
#include <vector>

#include "shim/core/channel.h"

namespace calrun::shim {

class Completions;

// A completion word that the worker is going to complete. Any number of threads may wait for it.
class Completion {
 public:
  Completion() = default;
  explicit Completion(Completions& pool);
  Completion(Completion&& other) noexcept : pool_(other.pool_), index_(std::exchange(other.index_, 0)) {}
  Completion& operator=(Completion&& other) noexcept {
    std::swap(pool_, other.pool_);
    std::swap(index_, other.index_);
    return *this;
  }
  ~Completion();

  explicit operator bool() const { return index_ != 0; }
  Token token(Queueing queueing = Queueing::kNone) const { return {index_, queueing}; }

  bool is_done() const { return word().state.load() == CompletionWord::kDone; }  // Pairs with ClientLink::signal.
  // Returns the status. Throws Disconnected. `spinner` remembers how long waits of this kind take.
  int32_t wait(Spinner& spinner, WaitSubject subject = {WaitSubject::kReply}) const {
    wait_for(spinner, kForever, nullptr, subject);
    return status();
  }
  // False if the time ran out. `help` does some other work, and returns false if there was none.
  bool wait_for(Spinner& spinner, Timeout limit, bool (*help)() = nullptr,
                WaitSubject subject = {WaitSubject::kDevice}) const;
  int32_t status() const { return word().status.load(std::memory_order_relaxed); }
  uint32_t reply_size() const { return word().reply_size.load(std::memory_order_relaxed); }

 private:
  CompletionWord& word() const;

  Completions* pool_ = nullptr;
  uint32_t index_ = 0;
};

// Hands out the words of a session.
class Completions {
 public:
  explicit Completions(Channel& channel) : channel_(channel) {}

 private:
  friend class Completion;

  uint32_t take();
  void give_back(uint32_t index);

  Channel& channel_;
  std::mutex mutex_;
  uint32_t never_used_ = 1;
  std::vector<uint32_t> free_;
  // Given back before the worker completed them.
  std::vector<uint32_t> pending_;
  size_t next_collection_ = 0;
};

inline CompletionWord& Completion::word() const { return pool_->channel_.layout().words[index_]; }

}  // namespace calrun::shim
