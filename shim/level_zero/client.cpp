#include "shim/level_zero/client.h"

#include "protocol/log.h"
#include "shim/core/per_process.h"

namespace calrun::shim::level_zero {
namespace {

struct ClientSlot {
  std::mutex mutex;
  std::atomic<Client*> client{nullptr};
};

}  // namespace

Client& Client::get() {
  Client* client = per_process<ClientSlot>().client;
  require(client != nullptr, ZE_RESULT_ERROR_UNINITIALIZED);
  return *client;
}

Client& Client::connected() {
  auto& slot = per_process<ClientSlot>();
  const std::lock_guard lock(slot.mutex);
  if (slot.client == nullptr) slot.client = new Client();
  return *slot.client;
}

bool Client::has_connected() { return per_process<ClientSlot>().client != nullptr; }

Reply Client::exchange(const Command& command) {
  log::performance("{} takes a round trip", kOpNames[static_cast<size_t>(command.op)]);
  Reply reply = connection.call(Api::kLevelZero, static_cast<uint16_t>(command.op), command.bytes());
  if (reply.status == kDeviceLost) explain_loss();
  return reply;
}

void Client::explain_loss() {
  if (has_explained_loss_.exchange(true)) return;
  log::error("{}; new processes get a fresh worker, and CAL_GROUP keeps clients apart",
             call(Op::kDescribeFault).payload.get_text());
}

ze_result_t Client::submit(const Command& command, std::optional<Shape> shape) {
  const auto op = static_cast<uint16_t>(command.op);
  const auto ask = [&] { return exchange(command).status; };
  return static_cast<ze_result_t>(shape ? connection.submit(Api::kLevelZero, op, command.bytes(), shape->add(op), ask)
                                        : ask());
}

ze_result_t Client::await(Wait wait, const void* subject, uint64_t nanoseconds) {
  ze_result_t status = ZE_RESULT_NOT_READY;
  // A posted command's failure ends every wait, but only one thread gets to report it.
  do {
    const Completion done(connection.completions());
    post(Command(Op::kAwait, wait, subject, nanoseconds, done.ticket()));
    status = static_cast<ze_result_t>(connection.await(done));
    status = conclude(status, done.reply_size() != 0);
  } while (status == ZE_RESULT_NOT_READY && nanoseconds == UINT64_MAX);
  return status;
}

ze_result_t Client::conclude(ze_result_t status, bool has_output) {
  if (has_output) {
    // Keeps it in order, and keeps a second waiter from returning before the first has written it.
    const std::lock_guard lock(output_mutex_);
    Reply reply = call(Op::kTakeOutput);
    const Bytes output = reply.payload.get_array();
    fwrite(output.data(), 1, output.size(), stdout);
    fflush(stdout);
  }
  const std::optional<DeferredError> error = connection.take_deferred_error();
  if (status == kDeviceLost || (error && error->status == kDeviceLost)) explain_loss();
  if (!error) return status;
  if (error->status != kDeviceLost)
    log::warning("an earlier {} has failed with error {:#x}", kOpNames.at(error->op), error->status);
  return error->status == kDeviceLost || runtime_options().returns_deferred_errors
             ? static_cast<ze_result_t>(error->status)
             : status;
}

void Client::check_for_errors(Wait wait, const void* subject) {
  // The work may be waiting for an event that this very thread has yet to signal.
  constexpr uint64_t kPatience = 5'000'000'000;
  if (!runtime_options().checks_at_launch) return;
  const ze_result_t status = await(wait, subject, kPatience);
  if (status != ZE_RESULT_NOT_READY) check(status);
}

ze_result_t Client::while_printing(Wait wait, const void* subject, const std::function<ze_result_t()>& submit_work) {
  Reply refusal = call(Op::kBeginPrinting, static_cast<uint8_t>(waits_for_turns_.load()));
  if (!refusal.payload.empty()) {
    if (waits_for_turns_.exchange(false)) log::error("{}", refusal.payload.get_string());
    return submit_work();
  }
  try {
    const ze_result_t status = submit_work();
    post(Command(Op::kEndPrinting, wait, subject));
    return status;
  } catch (const Failure&) {
    post(Command(Op::kEndPrinting, wait, subject));
    throw;
  }
}

}  // namespace calrun::shim::level_zero
