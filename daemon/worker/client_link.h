#pragma once

#include <memory>
#include <mutex>
#include <unordered_map>
#include <vector>

#include <set>
#include <string>
#include "daemon/worker/segments.h"
#include "protocol/ipc/commands.h"
#include "protocol/ipc/shared_layout.h"
#include "protocol/ipc/shared_memory.h"
#include "protocol/ipc/wire.h"
#include "protocol/ipc/worker_page.h"

namespace calrun::worker {

using policy::ClientRecord;

// The worker's way to tell one client things. Any thread may use it, a driver's too: it never waits for the client,
// and it stays valid after the client has gone.
class ClientLink {
 public:
  ClientLink(const Descriptor& file, policy::Page& page, ClientRecord& record)
      : memory_(file, sizeof(SessionLayout)), page_(page), record_(&record) {}

  SessionLayout& layout() const { return memory_.as<SessionLayout>(); }

  void signal(Token token_untrusted, int32_t status, uint32_t reply_size = 0);
  // A payload that does not fit the block is kept until the client fetches it.
  void reply(Token token, const Block& block, int32_t status, Bytes payload);
  std::vector<std::byte> take_kept_reply(uint32_t word);
  bool has_kept_replies() {
    const std::lock_guard lock(mutex_);
    return !kept_replies_.empty();
  }
  // The client shows it at its next round trip or wait. Past a limit text is lost, as when a driver's buffer is full.
  void add_text(TextKind kind, std::string_view text);
  // A line of calrun's own. Each is shown once.
  void remark(const std::string& line);
  void take_text(Writer& out);

  // For the client's next synchronisation to report.
  void defer_error(uint16_t op, int32_t status) const;

  // Has the session's thread poll its API soon, whether it is asleep or busy.
  void request_poll();
  bool wants_poll() const { return wants_poll_.load(); }
  bool take_poll_request() { return wants_poll_.load(std::memory_order_relaxed) && wants_poll_.exchange(false); }

  // Nothing is signalled from here on. Work that a teardown lets through must not pass for a result.
  void fall_silent() { is_silent_ = true; }
  bool has_gone() const { return is_silent_; }
  // Commands are waiting for the client's host copies, so every one wakes its transfer thread.
  void hurry_host_copies(bool hurries);

  // For the client's record, which goes to another client after give_up_record().
  void count_running(int change, bool is_on_device);
  void give_up_record();

  // A client that wakes from a wait often has more commands at once. If the session's thread asks for it before it
  // sleeps, it is woken along with the client, which then neither pays for that wake-up nor waits for it.
  enum class EarlyCall { kUnwanted, kWanted, kMade };
  std::atomic<EarlyCall> early_call{EarlyCall::kUnwanted};

 private:
  SharedMemory memory_;
  std::atomic<bool> is_silent_{false};
  std::atomic<bool> wants_poll_{false};
  std::atomic<bool> hurries_{false};
  std::mutex mutex_;
  policy::Page& page_;
  ClientRecord* record_;
  int running_on_device_ = 0;
  size_t kept_bytes_ = 0;
  std::unordered_map<uint32_t, std::vector<std::byte>> kept_replies_;
  std::array<std::string, kTextKinds> texts_;
  std::set<std::string> remarked_;
};

// A token that the worker has yet to signal. If it is dropped, the client learns of a failure, and so never waits in
// vain.
class CompletionToken {
 public:
  CompletionToken() = default;
  CompletionToken(std::shared_ptr<ClientLink> link, Token token) : link_(std::move(link)), token_(token) {}
  CompletionToken(CompletionToken&& other) noexcept { *this = std::move(other); }
  CompletionToken& operator=(CompletionToken&& other) noexcept {
    std::swap(link_, other.link_);
    std::swap(token_, other.token_);
    return *this;
  }
  ~CompletionToken() { signal(kServiceFailure); }

  explicit operator bool() const { return static_cast<bool>(token_); }
  // For a host copy: its signal wakes the client's transfer thread.
  void hurry() { token_.queueing = Queueing::kUrgentHostCopy; }
  // Only the first call counts.
  void signal(int32_t status) {
    if (token_) link_->signal(std::exchange(token_, {}), status);
  }

 private:
  std::shared_ptr<ClientLink> link_;
  Token token_;
};

// Where the answer to a waited call goes.
struct Reply {
  std::shared_ptr<ClientLink> link;
  Token token;
  Block block;

  void send(int32_t status, Bytes payload = {}) const {
    if (token) link->reply(token, block, status, payload);
  }
};

}  // namespace calrun::worker
