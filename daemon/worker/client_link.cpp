#include "daemon/worker/client_link.h"

#include <algorithm>

#include "protocol/ipc/waiting.h"
#include "protocol/policy/device_time.h"

namespace calrun::worker {

void ClientLink::signal(Token token_untrusted, int32_t status, uint32_t reply_size) {
  const auto [index, queueing] = token_untrusted;
  if (index == 0 || index >= kCompletionWords || is_silent_.load(std::memory_order_relaxed)) return;
  SessionLayout& shared = layout();
  CompletionWord& word = shared.words[index];
  word.status.store(status, std::memory_order_relaxed);
  word.reply_size.store(reply_size, std::memory_order_relaxed);

  // Listed before it is done, so that a thread which sees it done also finds its host copy.
  CompletionQueueLayout& list = queueing == Queueing::kCallback ? shared.callbacks : shared.host_copies;
  if (queueing != Queueing::kNone) {
    uint32_t top = list.top.load(std::memory_order_relaxed);
    // Bounded, or a client that kept changing the word could hold one of the driver's threads here.
    for (int tries = 0; tries < 10000; ++tries) {
      word.next.store(top, std::memory_order_relaxed);
      if (list.top.compare_exchange_strong(top, index))
        break;  // Pairs with the exchange in the shim's CompletionQueue.
    }
  }
  // Taken before the client can go on, or it would ring this bell itself.
  std::atomic<uint32_t>& session = shared.ring.has_commands.sleeping;
  EarlyCall wanted = EarlyCall::kWanted;
  const bool wakes_session = word.state.load(std::memory_order_relaxed) == CompletionWord::kAwaited &&
                             early_call.compare_exchange_strong(wanted, EarlyCall::kMade) && session.exchange(0) != 0;
  // Pairs with the loads and the compare-exchange in the shim's Completion.
  if (word.state.exchange(CompletionWord::kDone) == CompletionWord::kAwaited) futex_wake_all(word.state);
  if (wakes_session) futex_wake_all(session);
  if (queueing != Queueing::kNone && (queueing != Queueing::kHostCopy || hurries_)) ring(list.bell);
}

void ClientLink::hurry_host_copies(bool hurries) {
  if (!hurries_.exchange(hurries) && hurries) ring(layout().host_copies.bell);
}

void ClientLink::reply(Token token, const Block& block, int32_t status, Bytes payload) {
  static_assert(limits::kUnreadReplyBytes <= UINT32_MAX);
  if (payload.size() <= block.bytes.size()) {
    std::copy(payload.begin(), payload.end(), block.bytes.begin());
  } else {
    const std::lock_guard lock(mutex_);
    if (token.word >= kCompletionWords || payload.size() > limits::kUnreadReplyBytes - kept_bytes_)
      return signal(token, kServiceFailure);
    std::vector<std::byte>& kept = kept_replies_[token.word];
    const size_t replaced = std::exchange(kept, {payload.begin(), payload.end()}).size();
    kept_bytes_ += payload.size() - replaced;
  }
  signal(token, status, static_cast<uint32_t>(payload.size()));
}

std::vector<std::byte> ClientLink::take_kept_reply(uint32_t word) {
  const std::lock_guard lock(mutex_);
  auto kept = kept_replies_.extract(word);
  if (!kept) throw ProtocolError("no reply was kept for that call");
  kept_bytes_ -= kept.mapped().size();
  return std::move(kept.mapped());
}

void ClientLink::add_text(TextKind kind, std::string_view text) {
  const std::lock_guard lock(mutex_);
  const size_t most_bytes = kind == kKernelOutput ? limits::kUnreadReplyBytes / 2 : size_t{1} << 20;
  if (text.empty() || texts_[kind].size() + text.size() > most_bytes) return;
  texts_[kind] += text;
  layout().has_text = true;
}

void ClientLink::remark(const std::string& line) {
  std::unique_lock lock(mutex_);
  const bool is_new = remarked_.insert(line).second;
  lock.unlock();
  if (is_new) add_text(kRemarks, line + "\n");
}

void ClientLink::take_text(Writer& out) {
  const std::lock_guard lock(mutex_);
  for (std::string& text : texts_) out.put_array(std::exchange(text, {}));
  layout().has_text = false;
}

void ClientLink::defer_error(uint16_t op, int32_t status) const {
  DeferredError none{};
  layout().deferred.compare_exchange_strong(none, {status, op});
}

void ClientLink::request_poll() {
  wants_poll_.store(true);  // Pairs with the load in Session::await_commands().
  ring(layout().ring.has_commands);
}

void ClientLink::count_running(int change, bool is_on_device) {
  const std::lock_guard lock(mutex_);
  if (record_ == nullptr) return;
  record_->running += change;
  if (!is_on_device) return;
  (running_on_device_ += change) != 0 ? policy::begin_device_time(*record_) : policy::end_device_time(page_, *record_);
}

void ClientLink::give_up_record() {
  const std::lock_guard lock(mutex_);
  std::exchange(record_, nullptr)->running = 0;
}

}  // namespace calrun::worker
