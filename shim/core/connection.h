#pragma once

#include <optional>

#include "shim/core/channel.h"
#include "shim/core/completion.h"
#include "shim/core/heap.h"
#include "shim/core/notices.h"
#include "shim/core/shapes.h"

namespace calrun::shim {

struct Reply {
  int32_t status = 0;
  Block block;
  Reader payload;
};

// This process's connection for one API. All of it may be used from any thread.
class Connection {
 public:
  // Connects on first use. If that failed, it has said why, once, and throws Disconnected.
  static Connection& get(Api api);

  Connection(Api api, const Settings& settings, const Environment& environment);

  const Settings& settings() const { return settings_; }
  Channel& channel() { return channel_; }
  Completions& completions() { return completions_; }
  Segments& segments() { return segments_; }
  Heap& staging() { return staging_; }
  Notices& chores() { return chores_; }
  KnownShapes& shapes() { return shapes_; }

  // No round trip. If the command fails, the next synchronisation finds that in take_deferred_error().
  void post(Api api, uint16_t op, Bytes payload) {
    if (!settings_.async_calls || payload.size() > kMaxInlineBytes) [[unlikely]]
      return post_by_calling(api, op, payload);
    channel_.post(api, op, payload);
  }
  // Posts the command if one of this shape has succeeded. Otherwise `ask` sends it, and returns the driver's verdict.
  template <class Ask>
  [[gnu::always_inline]] int32_t submit(Api api, uint16_t op, Bytes payload, Shape shape, const Ask& ask) {
    if (!shapes_.contains(shape)) return learn(shape, ask);
    post(api, op, payload);
    return 0;
  }
  // A round trip. Throws Error if the service lacks the resources, and Disconnected if it has no device on our terms.
  Reply call(Api api, uint16_t op, Bytes payload);

  // Waits for the device, and settles. A caller that holds no lock may offer to run callbacks meanwhile.
  enum class Help { kNone, kWithCallbacks };
  int32_t await(const Completion& completion, Help offered = Help::kNone);
  // Puts the data of completed transfers in place. Call it before the application can learn that anything completed.
  void settle() { chores_.run_due(); }
  std::optional<DeferredError> take_deferred_error();

  void run_callback(std::function<void()> callback);
  // A ticket whose payment runs `action` on a callback thread, where it may block and use the API.
  Ticket callback(Notices::Action action) {
    return callback(std::make_shared<Completion>(completions_), std::move(action));
  }
  Ticket callback(const std::shared_ptr<Completion>& completion, Notices::Action action);

  // A ticket whose reply is a kernel's output, which then goes to this process's stdout.
  Ticket kernel_output();

 private:
  template <class Ask>
  [[gnu::noinline]] int32_t learn(Shape shape, Ask ask) {
    const int32_t status = ask();
    if (status == 0) shapes_.add(shape);
    return status;
  }
  void post_by_calling(Api api, uint16_t op, Bytes payload);
  Reply call_once(Api api, uint16_t op, Bytes payload);
  Block fetch_kept_reply(const Completion& answered);
  Completion round_trip(Api api, uint16_t op, Bytes payload, const Block& reply_block);

  Settings settings_;
  Channel channel_;
  Completions completions_;
  Segments segments_;
  Heap staging_;
  Notices chores_;
  Notices callbacks_;
  KnownShapes shapes_;
  Spinner reply_spinner_;
  Spinner device_spinner_;
};

}  // namespace calrun::shim
