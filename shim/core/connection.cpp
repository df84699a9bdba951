#include "shim/core/connection.h"

#include <algorithm>
#include <thread>

#include "protocol/limits.h"
#include "protocol/log.h"
#include "shim/core/call_scope.h"
#include "shim/core/callback_pool.h"
#include "shim/core/per_process.h"

namespace calrun::shim {
namespace {

// Nearly every reply fits. A longer one costs a second round trip.
constexpr size_t kReplyBytes = 4096;

struct Attempt {
  std::once_flag made;
  std::unique_ptr<Connection> connection;
};

}  // namespace

Connection& Connection::get(Api api) {
  Attempt& attempt = per_process<std::array<Attempt, static_cast<size_t>(Api::kCount)>>()[static_cast<size_t>(api)];
  std::call_once(attempt.made, [&] {
    try {
      const Environment environment = current_environment();
      attempt.connection = std::make_unique<Connection>(api, settings_for_joining(environment), environment);
    } catch (const std::exception& error) {
      log::critical("{}", error.what());
    }
  });
  if (!attempt.connection) throw Disconnected();
  return *attempt.connection;
}

Connection::Connection(Api api, const Settings& settings, const Environment& environment)
    : settings_(settings),
      channel_(api, settings, environment),
      completions_(channel_),
      segments_(channel_, completions_),
      staging_(Heap::over(segments_, [this](size_t size) { return segments_.add(size); })),
      // A transfer's next chunk is due within microseconds, and waking that thread would hold up the driver's.
      chores_(channel_, channel_.layout().chores, "calrun-transfer", Notices::Pause::kSpinFirst),
      callbacks_(channel_, channel_.layout().callbacks, "calrun-callback", Notices::Pause::kSleep),
      shapes_(settings.async_calls) {}

void Connection::post_by_calling(Api api, uint16_t op, Bytes payload) {
  const int32_t status = call(api, op, payload).status;
  DeferredError none{};
  if (status != 0) channel_.layout().deferred.compare_exchange_strong(none, {status, static_cast<uint8_t>(api), 1, op});
}

Completion Connection::round_trip(Api api, uint16_t op, Bytes payload, const Block& reply_block) {
  if (payload.size() > limits::kMessageBytes)
    throw Error(text("its arguments take {} bytes, and the limit is {}", payload.size(), limits::kMessageBytes));
  Block staged;
  if (payload.size() > kMaxInlineBytes) {
    staged = Block(staging_, payload.size());
    std::copy(payload.begin(), payload.end(), staged.data());
  }
  CallScope::note_round_trip();
  Completion answered(completions_);
  const ReplyAddress address{answered.ticket(), reply_block.ref()};
  channel_.push(api, op, staged ? bytes_of(staged.ref()) : payload, &address, static_cast<bool>(staged));
  answered.wait(reply_spinner_, {WaitSubject::kReply, api == Api::kCore ? -1 : op});
  return answered;
}

Block Connection::fetch_kept_reply(const Completion& answered) {
  Block block(staging_, answered.reply_size());
  const uint64_t word = answered.ticket().word;
  round_trip(Api::kCore, static_cast<uint16_t>(CoreOp::kFetchReply), bytes_of(word), block);
  return block;
}

Ticket Connection::kernel_output() {
  // Frees the words of earlier kernels, also in a program that never waits.
  settle();
  const auto printed = std::make_shared<Completion>(completions_);
  return chores_.expect(printed->ticket(Notice::kUrgentChore), [this, printed](int32_t status) {
    if (status == kServiceFailure || printed->reply_size() == 0) return;
    const Block output = fetch_kept_reply(*printed);
    // As drivers do: straight to the descriptor, past the application's own buffer.
    for (Bytes left(output.data(), output.ref().size); !left.empty();) {
      const ssize_t written = write(STDOUT_FILENO, left.data(), left.size());
      if (written < 0 && errno != EINTR) return;
      left = left.subspan(std::max<ssize_t>(written, 0));
    }
  });
}

Reply Connection::call(Api api, uint16_t op, Bytes payload) {
  for (;; std::this_thread::sleep_for(kLivenessPeriod)) {
    Reply reply = call_once(api, op, payload);
    if (reply.status != kNoDeviceYet && reply.status != kNoDevice) return reply;
    report_unmet(std::string(reply.payload.get_text()), reply.status == kNoDeviceYet);
  }
}

Reply Connection::call_once(Api api, uint16_t op, Bytes payload) {
  Block block(staging_, kReplyBytes);
  const Completion answered = round_trip(api, op, payload, block);
  const size_t size = answered.reply_size();
  if (size > kReplyBytes) block = fetch_kept_reply(answered);
  Reader reader(Bytes(block.data(), size));
  if (answered.status() == kServiceFailure)
    throw Error(text("the service cannot do it: {}", reader.empty() ? "its answer is too long" : reader.get_text()));
  return {answered.status(), std::move(block), reader};
}

int32_t Connection::await(const Completion& completion, Help offered) {
  const RuntimeOptions& options = runtime_options();
  const bool helps = offered == Help::kWithCallbacks && options.callbacks == RuntimeOptions::Callbacks::kCollaborative;
  const auto help = +[] { return CallbackPool::get().help(); };
  // The work may yet write to memory that the application is about to free, so the process cannot simply go on.
  const bool is_done = completion.wait_for(device_spinner_, options.wait_limit, helps ? help : nullptr);
  if (!is_done) {
    channel_.abandon(text("a wait has outlasted target.hostSyncTimeout of {} s",
                          std::chrono::duration<double>(options.wait_limit).count()));
  }
  settle();
  if (!is_done || channel_.is_abandoned()) throw Disconnected();
  return completion.status();
}

void Connection::run_callback(std::function<void()> callback) {
  CallbackPool::get().run(std::move(callback), channel_.layout().numa_nodes);
}

std::optional<DeferredError> Connection::take_deferred_error() {
  std::atomic<DeferredError>& deferred = channel_.layout().deferred;
  if (deferred.load().present == 0) return std::nullopt;
  const DeferredError error = deferred.exchange({});
  return error.present != 0 ? std::optional(error) : std::nullopt;
}

Ticket Connection::callback(const std::shared_ptr<Completion>& completion, Notices::Action action) {
  return callbacks_.expect(completion->ticket(Notice::kCallback),
                           [this, completion, action = std::move(action)](int32_t status) {
                             settle();
                             run_callback([completion, action, status] { action(status); });
                           });
}

}  // namespace calrun::shim
