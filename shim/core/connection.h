#pragma once

#include <optional>

#include "shim/core/channel.h"
#include "shim/core/completion.h"
#include "shim/core/completion_queue.h"
#include "shim/core/heap.h"
#include "shim/core/validation_keys.h"

namespace calrun::shim {

struct Reply {
  int32_t status = 0;
  Block block;
  Reader payload;
  // False if the next call like this one must be waited for too.
  bool validates = true;
};

// This process's connection for one API. All of it may be used from any thread.
class Connection {
 public:
  // Connects on first use. If that failed, it has said why, once, and throws Disconnected.
  static Connection& get(const BuiltApi& api);
  Connection(const BuiltApi& api, const Settings& settings, const Environment& environment);

  const Settings& settings() const { return settings_; }
  bool has_memory_limit() const { return channel_.layout().has_memory_limit.load(std::memory_order_relaxed); }
  Channel& channel() { return channel_; }
  Completions& completions() { return completions_; }
  Segments& segments() { return segments_; }
  Heap& staging() { return staging_; }
  CompletionQueue& host_copies() { return host_copies_; }
  ValidatedKeys& validated() { return validated_; }

  // No round trip. If the command fails, the next synchronisation finds that in take_deferred_error().
  void post(uint16_t op, Bytes payload) {
    if (!settings_.async_calls || payload.size() > kMaxInlineBytes) [[unlikely]]
      return post_by_calling(op, payload);
    channel_.post(id_, op, payload);
  }
  // Posts the command if one of this key has succeeded. Otherwise `ask` sends it, and returns the reply.
  template <class Ask>
  [[gnu::always_inline]] int32_t submit(uint16_t op, Bytes payload, ValidationKey key, const Ask& ask) {
    key = for_now(key);
    if (!validated_.contains(key)) return learn(key, ask);
    post(op, payload);
    return 0;
  }
  bool is_validated(ValidationKey key) const { return validated_.contains(for_now(key)); }
  // A round trip. Throws Error if the service lacks the resources, and Disconnected if our policy leaves no device.
  Reply call(uint16_t op, Bytes payload);
  Reply call(CoreOp op, uint64_t subject = 0) {
    return call_once(Api::kCore, static_cast<uint16_t>(op), bytes_of(subject));
  }

  // Waits for the device, and drains. A caller that holds no lock may offer to run callbacks meanwhile.
  enum class Help { kNone, kWithCallbacks };
  int32_t await(const Completion& completion, Help offered = Help::kNone);
  // Puts the data of completed transfers in place, and shows their kernels' text. Call it before the application can
  // learn
  // that anything has completed.
  void drain() {
    host_copies_.run_due();
    show_text();
  }
  // The error of a posted command, or 0 if there is none or the options say that it is only to be logged.
  int32_t take_deferred_error();

  void run_callback(std::function<void()> callback);
  // A token whose signal runs `action` on a callback thread, where it may block and use the API.
  Token callback(CompletionQueue::Action action) {
    return callback(std::make_shared<Completion>(completions_), std::move(action));
  }
  Token callback(const std::shared_ptr<Completion>& completion, CompletionQueue::Action action);

  // A token whose signal shows a kernel's text, also if the application never waits.
  Token kernel_output();

  // Gets the driver's log, if the API has one.
  std::function<void(std::string_view)> show_driver_log;

 private:
  ValidationKey for_now(ValidationKey key) const {
    key.flip_if(channel_.layout().shares_output.load(std::memory_order_relaxed));
    return key;
  }
  template <class Ask>
  [[gnu::noinline]] int32_t learn(ValidationKey key, Ask ask) {
    const Reply reply = ask();
    if (reply.status == 0 && reply.validates) validated_.add(key);
    return reply.status;
  }

  void show_text() {
    if (channel_.layout().has_text.load() || is_showing_text_.load()) fetch_text();
  }
  void fetch_text();
  void post_by_calling(uint16_t op, Bytes payload);
  Reply call_once(Api api, uint16_t op, Bytes payload);
  Block fetch_kept_reply(const Completion& answered);
  Completion round_trip(Api api, uint16_t op, Bytes payload, const Block& reply_block);

  const BuiltApi& api_;
  const Api id_ = api_.descriptor.id;
  Settings settings_;
  Channel channel_;
  Completions completions_;
  Segments segments_;
  Heap staging_;
  CompletionQueue host_copies_;
  CompletionQueue callbacks_;
  ValidatedKeys validated_;
  std::mutex text_mutex_;
  std::atomic<bool> is_showing_text_{false};
  Spinner reply_spinner_;
  Spinner device_spinner_;
};

}  // namespace calrun::shim
