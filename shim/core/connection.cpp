#include "shim/core/connection.h"

#include <algorithm>
#include <thread>

#include "protocol/apis.h"
#include "protocol/base/limits.h"
#include "protocol/base/log.h"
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

void write_all(int descriptor, std::string_view left) {
  while (!left.empty()) {
    const ssize_t written = write(descriptor, left.data(), left.size());
    if (written < 0 && errno != EINTR) return;
    left.remove_prefix(std::max<ssize_t>(written, 0));
  }
}

}  // namespace

Connection& Connection::get(const BuiltApi& api) {
  Attempt& attempt = per_process<std::array<Attempt, kApis.size() + 1>>().at(static_cast<size_t>(api.descriptor.id));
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

Connection::Connection(const BuiltApi& api, const Settings& settings, const Environment& environment)
    : api_(api),
      settings_(settings),
      channel_(id_, settings, environment),
      completions_(channel_),
      segments_(channel_, completions_),
      staging_(Heap::over(segments_, [this](size_t size) { return segments_.add(size); })),
      // A transfer's next chunk is due within microseconds, and waking that thread would hold up the driver's.
      host_copies_(channel_, channel_.layout().host_copies, "calrun-transfer", CompletionQueue::Pause::kSpinFirst),
      callbacks_(channel_, channel_.layout().callbacks, "calrun-callback", CompletionQueue::Pause::kSleep),
      validated_(settings.async_calls) {}

void Connection::post_by_calling(uint16_t op, Bytes payload) {
  const int32_t status = call(op, payload).status;
  DeferredError none{};
  if (status != 0) channel_.layout().deferred.compare_exchange_strong(none, {status, op});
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
  const ReplyAddress address{answered.token(), reply_block.ref()};
  channel_.push(api, op, staged ? bytes_of(staged.ref()) : payload, &address, static_cast<bool>(staged));
  answered.wait(reply_spinner_, {WaitSubject::kReply, api == Api::kCore ? -1 : op});
  return answered;
}

Block Connection::fetch_kept_reply(const Completion& answered) {
  Block block(staging_, answered.reply_size());
  const uint64_t word = answered.token().word;
  round_trip(Api::kCore, static_cast<uint16_t>(CoreOp::kFetchReply), bytes_of(word), block);
  return block;
}

Token Connection::kernel_output() {
  // Frees the words of earlier kernels, also in a program that never waits.
  drain();
  const auto printed = std::make_shared<Completion>(completions_);
  return host_copies_.expect(printed->token(Queueing::kUrgentHostCopy), [this, printed](int32_t status) {
    if (status != kServiceFailure) show_text();
  });
}

void Connection::fetch_text() {
  // Keeps it in order, and keeps a second waiter from returning before the first has written it.
  const std::lock_guard lock(text_mutex_);
  if (!channel_.layout().has_text || channel_.is_lost()) return;
  is_showing_text_ = true;
  Reply reply = call(CoreOp::kTakeText);
  std::array<std::string_view, kTextKinds> texts;
  for (std::string_view& each : texts) each = reply.payload.get_text();
  if (!texts[kDriverLog].empty() && show_driver_log) show_driver_log(texts[kDriverLog]);
  // As the API's drivers do, so that it has the same place among the application's own text.
  const ApiDescriptor::Output way = api_.descriptor.output;
  if (const std::string_view output = texts[kKernelOutput]; way == ApiDescriptor::Output::kToDescriptor) {
    write_all(STDOUT_FILENO, output);
  } else if (!output.empty()) {
    fwrite(output.data(), 1, output.size(), stdout);
    if (way == ApiDescriptor::Output::kFlushed) fflush(stdout);
  }
  if (!texts[kKernelErrors].empty()) fwrite(texts[kKernelErrors].data(), 1, texts[kKernelErrors].size(), stderr);
  for (const std::string& line : split(texts[kRemarks], "\n")) log::error("{}", line);
  is_showing_text_ = false;
}

Reply Connection::call(uint16_t op, Bytes payload) {
  log::performance("{} takes a round trip", api_.name_of_command(op));
  for (;; std::this_thread::sleep_for(kLivenessPeriod)) {
    Reply reply = call_once(id_, op, payload);
    show_text();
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
  const bool validates = answered.status() != kUnvalidated;
  return {validates ? answered.status() : 0, std::move(block), reader, validates};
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
  host_copies_.run_due();
  if (!is_done || channel_.is_abandoned()) throw Disconnected();
  show_text();
  return completion.status();
}

void Connection::run_callback(std::function<void()> callback) {
  CallbackPool::get().run(std::move(callback), channel_.layout().numa_nodes);
}

int32_t Connection::take_deferred_error() {
  std::atomic<DeferredError>& deferred = channel_.layout().deferred;
  if (deferred.load().status == 0) return 0;
  const auto [status, op] = deferred.exchange({});
  if (status == 0 || api_.codes.is_fatal(status)) return status;
  log::warning("an earlier call ({}) failed with error {} after it had returned; CAL_ASYNC_CALLS=0 shows which",
               api_.name_of_command(static_cast<uint16_t>(op)), describe_status(status));
  validated_.clear();
  return runtime_options().returns_deferred_errors ? status : 0;
}

Token Connection::callback(const std::shared_ptr<Completion>& completion, CompletionQueue::Action action) {
  return callbacks_.expect(completion->token(Queueing::kCallback),
                           [this, completion, action = std::move(action)](int32_t status) {
                             drain();
                             run_callback([completion, action, status] { action(status); });
                           });
}

}  // namespace calrun::shim
