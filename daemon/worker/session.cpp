#include "daemon/worker/session.h"

#include <sched.h>
#include <sys/socket.h>

#include <algorithm>

#include "protocol/control.h"
#include "protocol/log.h"

namespace calrun::worker {

Session::Session(Descriptor socket, pid_t client, Backend& backend)
    : Session(std::move(socket), client, backend, create_sealed_file("calrun-session", sizeof(SessionLayout))) {}

Session::Session(Descriptor socket, pid_t client, Backend& backend, const Descriptor& memory)
    : socket_(std::move(socket)),
      client_(client),
      backend_(backend),
      link_(std::make_shared<ClientLink>(memory)),
      ring_(link_->layout().ring) {
  send_message(socket_.get(), MessageKind::kAccepted, {}, memory.get());
}

void Session::run() {
  try {
    while (!stopped_.load(std::memory_order_relaxed)) {
      if (const auto command = ring_.pop()) {
        execute(*command);
      } else {
        await_commands();
      }
    }
  } catch (const std::exception& error) {
    log::warning("dropped process {}: {}", client_, error.what());
    send_text(socket_.get(), MessageKind::kRefused, text("it dropped this process: {}", error.what()));
    shutdown(socket_.get(), SHUT_RDWR);
  }
  api_.reset();
  log::debug("released all that process {} owned", client_);
}

void Session::stop() {
  stopped_.store(true);  // Pairs with the load in await_commands().
  // Not ring(): the client may have cleared the word without waking anybody.
  Doorbell& bell = link_->layout().ring.has_commands;
  bell.sleeping.store(0);
  futex_wake_all(bell.sleeping);
}

void Session::await_commands() {
  const auto ready = [&] { return ring_.has_commands() || stopped_.load(); };
  bool has_spun = false;
  while (!ready()) {
    const Timeout period = api_ ? api_->poll_period() : kForever;
    if (period == Timeout::zero()) {
      api_->poll();
      sched_yield();
      has_spun = false;
    } else if (!std::exchange(has_spun, true)) {
      // Only once: being woken for nothing, or by the timer, is no reason to spin again.
      spinner_.spin(ready);
    } else if (!sleep_on(link_->layout().ring.has_commands, period, ready) && api_) {
      api_->poll();
    }
  }
}

void Session::execute(const RingConsumer::Command& command) {
  const CommandHeader& header = command.header;
  out_.clear();
  Request request{Reader(command.body), out_, segments_, {}};
  const bool waited = (header.flags & CommandHeader::kWaited) != 0;
  if (waited) {
    const auto address = request.in.get<ReplyAddress>();
    request.reply = {link_, address.ticket, segments_.resolve(address.block)};
  }

  int32_t status = kServiceFailure;
  try {
    std::vector<std::byte> staged;
    if ((header.flags & CommandHeader::kStaged) != 0) {
      const Block block = segments_.resolve(request.in.get<BlockRef>());
      staged.assign(block.bytes.begin(), block.bytes.end());
      request.in = Reader(staged);
    }
    status = dispatch(header, request);
  } catch (const Failure& failure) {
    status = failure.status;
  } catch (const ProtocolError&) {
    throw;
  } catch (const std::exception& error) {
    // Out of memory, threads or descriptors. A posted command may owe tickets, so its client cannot go on.
    if (!waited) throw;
    log::error("a call of process {} failed: {}", client_, error.what());
  }

  if (waited) {
    request.reply.send(status, out_.bytes());
  } else if (status != 0) {
    link_->defer_error(header.api, header.op, status);
  }
}

int32_t Session::dispatch(const CommandHeader& header, Request& request) {
  if (header.api == Api::kCore) return execute_core(static_cast<CoreOp>(header.op), request);
  if (header.api != backend_.api()) throw ProtocolError("a command is for another API");
  if (!api_) api_ = backend_.open(link_);
  return api_->execute(header.op, request);
}

int32_t Session::execute_core(CoreOp op, Request& request) {
  const auto subject = request.in.get<uint64_t>();
  switch (op) {
    case CoreOp::kAttachSegment: {
      const std::optional<Message> message = receive_message(socket_.get());
      if (!message || message->kind != MessageKind::kSegment) throw ProtocolError("a segment did not arrive");
      if (!message->attachment) throw Error("the worker has run out of descriptors");
      segments_.attach(subject, message->attachment);
      return 0;
    }
    case CoreOp::kDetachSegment:
      segments_.detach(subject);
      return 0;
    case CoreOp::kFetchReply:
      std::exchange(request.reply, {}).send(0, link_->take_kept_reply(static_cast<uint32_t>(subject)));
      return 0;
  }
  throw ProtocolError("unknown command");
}

}  // namespace calrun::worker
