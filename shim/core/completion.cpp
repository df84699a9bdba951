#include "shim/core/completion.h"

#include "protocol/text.h"

namespace calrun::shim {

Completion::Completion(Completions& pool) : pool_(&pool), index_(pool.take()) {
  word().state.store(CompletionWord::kPending, std::memory_order_relaxed);
}

Completion::~Completion() {
  if (index_ != 0) pool_->give_back(index_);
}

int32_t Completion::wait(Spinner& spinner) const {
  if (spinner.spin([&] { return is_done(); })) return status();
  std::atomic<uint32_t>& state = word().state;
  uint32_t pending = CompletionWord::kPending;
  state.compare_exchange_strong(pending, CompletionWord::kAwaited);  // Pairs with the exchange in ClientLink::pay.
  while (!is_done()) {
    pool_->channel_.check_lifeline();
    if (!futex_wait(state, CompletionWord::kAwaited, kLivenessPeriod) && !is_done()) pool_->channel_.check_alive();
  }
  return status();
}

uint32_t Completions::take() {
  const std::lock_guard lock(mutex_);
  const bool exhausted = never_used_ == kCompletionWords;
  // Looking again only when the list has doubled keeps the cost constant for each word.
  if (free_.empty() && (owed_.size() > next_collection_ || exhausted)) {
    std::erase_if(owed_, [&](uint32_t index) {
      const bool paid = channel_.layout().words[index].state.load() == CompletionWord::kDone;
      if (paid) free_.push_back(index);
      return paid;
    });
    next_collection_ = 2 * owed_.size();
  }
  if (free_.empty()) {
    if (exhausted) throw Error(text("more than {} waits, transfers and callbacks are pending", kCompletionWords - 1));
    // With this room, give_back never allocates.
    if (free_.capacity() < never_used_) free_.reserve(size_t{2} * never_used_);
    if (owed_.capacity() < never_used_) owed_.reserve(size_t{2} * never_used_);
    return never_used_++;
  }
  const uint32_t index = free_.back();
  free_.pop_back();
  return index;
}

void Completions::give_back(uint32_t index) {
  const bool paid = channel_.layout().words[index].state.load() == CompletionWord::kDone;
  const std::lock_guard lock(mutex_);
  (paid ? free_ : owed_).push_back(index);
}

}  // namespace calrun::shim
