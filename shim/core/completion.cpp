#include "shim/core/completion.h"

#include <thread>

#include "protocol/base/text.h"
#include "shim/core/long_wait.h"
#include "shim/core/runtime_options.h"

namespace calrun::shim {

Completion::Completion(Completions& pool) : pool_(&pool), index_(pool.take()) {
  word().state.store(CompletionWord::kPending, std::memory_order_relaxed);
}

Completion::~Completion() {
  if (index_ != 0) pool_->give_back(index_);
}

bool Completion::wait_for(Spinner& spinner, Timeout limit, bool (*help)(), WaitSubject subject) const {
  using enum RuntimeOptions::Sync;
  const RuntimeOptions& options = runtime_options();
  pool_->channel_.note_wait();
  const auto done = [&] { return is_done(); };
  if (options.sync == kDefault ? spinner.spin(done) : options.sync == kHybrid ? Spinner().spin(done) : done())
    return true;

  constexpr Timeout kHelpPeriod = std::chrono::milliseconds(1);
  const Timeout period = options.fault_check_period;
  std::atomic<uint32_t>& state = word().state;
  uint32_t pending = CompletionWord::kPending;
  // Pairs with the exchange in ClientLink::signal.
  if (options.sync != kPolling) state.compare_exchange_strong(pending, CompletionWord::kAwaited);
  pool_->channel_.check_lifeline();
  LongWait wait(pool_->channel_, subject);
  const Clock::time_point start = Clock::now();
  for (Timeout waited{}, checked{}; !done(); waited = std::chrono::duration_cast<Timeout>(Clock::now() - start)) {
    if (waited >= limit) return false;
    if (waited - checked >= period) {
      pool_->channel_.check_alive();
      wait.note(checked = waited);
    }
    if (help != nullptr && help()) continue;
    const Timeout longest =
        std::min({limit - waited, period - (waited - checked), help != nullptr ? kHelpPeriod : kForever});
    if (options.sync != kPolling) {
      futex_wait(state, CompletionWord::kAwaited, longest);
    } else if (options.poll_pause == Timeout::zero()) {
      std::this_thread::yield();
    } else {
      std::this_thread::sleep_for(std::min(options.poll_pause, longest));
    }
  }
  return true;
}

uint32_t Completions::take() {
  const std::lock_guard lock(mutex_);
  const bool exhausted = never_used_ == kCompletionWords;
  // Looking again only when the list has doubled keeps the cost constant for each word.
  if (free_.empty() && (pending_.size() > next_collection_ || exhausted)) {
    std::erase_if(pending_, [&](uint32_t index) {
      const bool signalled = channel_.layout().words[index].state.load() == CompletionWord::kDone;
      if (signalled) free_.push_back(index);
      return signalled;
    });
    next_collection_ = 2 * pending_.size();
  }
  if (free_.empty()) {
    if (exhausted) throw Error(text("more than {} waits, transfers and callbacks are pending", kCompletionWords - 1));
    // With this room, give_back never allocates.
    if (free_.capacity() < never_used_) free_.reserve(size_t{2} * never_used_);
    if (pending_.capacity() < never_used_) pending_.reserve(size_t{2} * never_used_);
    return never_used_++;
  }
  const uint32_t index = free_.back();
  free_.pop_back();
  return index;
}

void Completions::give_back(uint32_t index) {
  const bool signalled = channel_.layout().words[index].state.load() == CompletionWord::kDone;
  const std::lock_guard lock(mutex_);
  (signalled ? free_ : pending_).push_back(index);
}

}  // namespace calrun::shim
