#include "daemon/worker/session.h"

#include <sched.h>
#include <sys/socket.h>

#include <algorithm>
#include <thread>

#include "daemon/worker/lifeline.h"
#include "protocol/base/files.h"
#include "protocol/base/log.h"
#include "protocol/ipc/control.h"

namespace calrun::worker {

Session::Session(Arrival arrival, ClientRecord& record, Backend& backend, WorkerState& worker)
    : Session(arrival.files.empty() ? create_sealed_file("calrun-session", sizeof(SessionLayout))
                                    : std::move(arrival.files[kSessionFile]),
              std::move(arrival), record, backend, worker) {}

Session::Session(Descriptor memory, Arrival&& arrival, ClientRecord& record, Backend& backend, WorkerState& worker)
    : socket_(std::move(arrival.socket)),
      record_(record),
      client_(record.pid),
      backend_(backend),
      link_(std::make_shared<ClientLink>(memory, worker.registry.page, record)),
      ring_(link_->layout().ring),
      tenant_(std::in_place, worker, record, link_->layout()),
      supervisor_(std::move(arrival.supervisor)),
      inherited_(std::move(arrival.files)),
      member_(worker.neighbours.join(link_, record)) {
  link_->layout().has_memory_limit = static_cast<bool>(record.client_policy.memory_limit);
  if (inherited_.empty() && !send_message(socket_.get(), MessageKind::kAccepted, {}, memory.get()) && errno != EPIPE &&
      errno != ECONNRESET)
    throw_errno("cannot share memory with the client");
  segments_.keeps_files = backend.api.descriptor.outlives_worker && record.client_policy.copy_after != 0;
  if (segments_.keeps_files) memory_file_ = keep_if_affordable(std::move(memory));
}

void Session::run() {
  serve();
  link_->fall_silent();
  record_.is_in_call = true;
  if (api_) api_->abandon();
  tenant_->scheduler.clear();
  api_.reset();
  suspension_.reset();
  member_.reset();
  memory_file_.reset();
  placement_.reset();
  tenant_.reset();
  segments_ = {};
  record_.is_in_call = false;
  record_.booked_device = 0;
  link_->give_up_record();
  log::debug("released all that process {} owned", client_);
}

void Session::serve() {
  const Lifeline lifeline(link_->layout());
  try {
    if (!inherited_.empty()) take_over();
    // An order may have come before this session could hear of it.
    if (Suspension::has_orders(record_)) member_->has_news = true;
    take_news();
    while (!stopped_.load(std::memory_order_relaxed)) {
      if (link_->take_poll_request()) take_news();
      if (suspension_ && !suspension_->is_awake()) {
        const std::optional<CommandHeader> next = ring_.peek();
        if (!next) await_commands();
        if (!next || !suspension_->admit(*next)) continue;
      }
      if (const auto command = ring_.pop()) {
        take(*command);
        if (api_ && api_->backlog.is_worth_a_look()) hold_back();
      } else {
        await_commands();
      }
    }
  } catch (const std::exception& error) {
    drop(error.what());
  }
}

void Session::take_over() {
  try {
    api_session();
    suspension_->take_over(std::move(inherited_));
    log::info("rebuilt process {}, whose worker has died", client_);
  } catch (const std::exception& error) {
    throw Error(text("its worker has died, and it cannot be rebuilt: {}", error.what()));
  }
}

void Session::take_news() {
  if (!api_ && !member_->has_news) return;
  api_session().poll();
  suspension_->poll();
}

void Session::drop(const std::string& reason) {
  if (stopped_) return;
  log::warning("dropped process {}: {}", client_, reason);
  send_text(socket_.get(), MessageKind::kRefused, text("it dropped this process: {}", reason));
  shutdown(socket_.get(), SHUT_RDWR);
  stop();
}

// Unread messages would hold descriptors, and the kernel limits those in flight for the whole user.
bool Session::check_socket() {
  const std::lock_guard lock(socket_mutex_);
  try {
    while (!stopped_ && wait_readable(socket_.get(), Timeout::zero())) {
      std::optional<Message> message = receive_message(socket_.get());
      if (!message) {
        shutdown(socket_.get(), SHUT_RDWR);
        stop();
      } else if (message->kind == MessageKind::kWaiting) {
        note_wait(Reader(message->payload).get<WaitReport>());
      } else if (message->kind != MessageKind::kSegment || arrived_segment_) {
        throw ProtocolError("it sent a message that nobody asked for");
      } else {
        arrived_segment_ = std::move(message->attachment);
      }
    }
  } catch (const std::exception& error) {
    drop(error.what());
  }
  return !stopped_;
}

void Session::note_wait(WaitReport report_untrusted) {
  const auto [kind, op] = report_untrusted.subject;
  std::string awaited;
  if (kind == WaitSubject::kRoomInRing) awaited = "the worker to take its commands";
  if (kind == WaitSubject::kReply)
    awaited = op < 0 ? "the worker" : text("the answer to {}", backend_.api.name_of_command(static_cast<uint16_t>(op)));
  // It says itself what it waits for.
  if (link_->layout().is_paused && record_.waiting_since != 0 && kind != WaitSubject::kNothing) return;
  policy::set_text(record_.awaited, awaited);
  const int64_t now = policy::coarse_milliseconds();
  record_.waiting_since =
      kind == WaitSubject::kNothing ? 0 : now - std::clamp<int64_t>(report_untrusted.milliseconds, 0, now);
}

Descriptor Session::take_segment() {
  check_socket();
  const std::lock_guard lock(socket_mutex_);
  if (!arrived_segment_) throw ProtocolError("a segment did not arrive");
  Descriptor file = *std::exchange(arrived_segment_, std::nullopt);
  if (!file) throw Error("the worker has run out of descriptors");
  return file;
}

// The ring fills meanwhile, and then the client's calls wait.
void Session::hold_back() {
  const auto has_room = [&] { return stopped_ || !api_->backlog.is_full(api_->may_hold_commands()); };
  if (!has_room()) api_->wait_until(has_room);
}

void Session::stop() {
  stopped_.store(true);  // Pairs with the load in await_commands().
  // Not ring(): the client may have cleared the word without waking anybody.
  Doorbell& bell = link_->layout().ring.has_commands;
  bell.sleeping.store(0);
  futex_wake_all(bell.sleeping);
}

void Session::await_commands() {
  const auto ready = [&] { return ring_.has_commands() || stopped_.load() || link_->wants_poll(); };
  using enum ClientLink::EarlyCall;
  std::atomic<ClientLink::EarlyCall>& early_call = link_->early_call;
  const auto is_called = [&] { return early_call.load() == kMade; };
  const auto poll = [&] {
    api_->poll();
    last_poll_ = Clock::now();
  };
  bool has_spun = false;
  while (!ready()) {
    const Timeout period = api_ ? api_->poll_period() : kForever;
    if (period == Timeout::zero()) {
      api_->poll();
      sched_yield();
      has_spun = false;
    } else if (period != kForever && Clock::now() - last_poll_ > period) {
      // Commands that trickle in would otherwise put it off for ever.
      poll();
      continue;
    } else if (!std::exchange(has_spun, true)) {
      // Only once: being woken for nothing, or by the timer, is no reason to spin again.
      early_call = !spinner_.spin(ready) && early_spinner_.worth_trying() ? kWanted : kUnwanted;
    } else if (is_called()) {
      early_call = kUnwanted;
      early_spinner_.spin(ready);
    } else {
      const Timeout longest = suspension_ ? std::min(period, suspension_->tend()) : period;
      // What that has started may need polls.
      if (!sleep_on(link_->layout().ring.has_commands,
                    api_ && period == kForever ? std::min(longest, api_->poll_period()) : longest,
                    [&] { return ready() || is_called(); }) &&
          api_)
        poll();
    }
  }
  early_call.store(kUnwanted, std::memory_order_relaxed);
}

void Session::take(const RingConsumer::Command& command) {
  const CommandHeader& header = command.header;
  Reader in(command.body);
  Reply reply;
  if ((header.flags & CommandHeader::kWaited) != 0) {
    const auto address = in.get<ReplyAddress>();
    reply = {link_, address.token, segments_.resolve(address.block)};
  }
  std::shared_ptr<std::vector<std::byte>> staged;
  if ((header.flags & CommandHeader::kStaged) != 0) {
    const Block block = segments_.resolve(in.get<BlockRef>());
    if (block.bytes.size() > limits::kMessageBytes) throw ProtocolError("a command is too long");
    staged = std::make_shared<std::vector<std::byte>>(block.bytes.begin(), block.bytes.end());
  }

  out_.clear();
  Request request(header.op, staged ? *staged : in.rest(), out_, segments_, std::move(reply));
  request.storage = std::move(staged);
  record_.is_in_call.store(true, std::memory_order_relaxed);
  try {
    execute(header.api, request);
  } catch (const BlockingCalls::NeedsOwnThread&) {
    execute_apart(header.api, request);
  }
  record_.is_in_call.store(false, std::memory_order_relaxed);
  // One thread's flood of commands must not keep another's wait from ending.
  constexpr uint32_t kCommandsBetweenPolls = 32;
  if (++commands_ % kCommandsBetweenPolls == 0 && api_ && !api_->poller->has_callbacks()) api_->poller->poll();
}

void Session::execute_apart(Api api, Request& request) {
  try {
    if (api_->blocking_calls.size() >= limits::kLongCalls)
      throw Error(text("it has {} builds and waits under way, which is the limit", limits::kLongCalls));
    api_->blocking_calls.start(
        [this, api, op = request.op, arguments = request.keep_arguments(), reply = request.reply] {
          Writer out;
          Request again(op, *arguments, out, segments_, reply);
          again.storage = arguments;
          execute(api, again);
        });
  } catch (const ProtocolError&) {
    throw;
  } catch (const std::exception& error) {
    explain(request, error.what());
    request.reply.send(kServiceFailure, request.out.bytes());
  }
}

void Session::explain(Request& request, std::string_view why) {
  request.out.clear();
  request.out.put_array(why);
}

void Session::execute(Api api, Request& request) {
  const bool is_posted = request.is_posted();
  int32_t status = kServiceFailure;
  try {
    status = dispatch(api, request);
  } catch (const Failure& failure) {
    if (const auto* explained = dynamic_cast<const Explained*>(&failure)) link_->remark(explained->explanation);
    status = failure.status;
    request.out.clear();
  } catch (const ProtocolError&) {
    throw;
  } catch (const policy::Unmet& unmet) {
    status = unmet.is_for_now ? kNoDeviceYet : kNoDevice;
    explain(request, unmet.what());
  } catch (const std::exception& error) {
    // Out of memory, threads or descriptors. A posted command has no way to say so, and its client cannot go on.
    if (is_posted) throw;
    explain(request, error.what());
  }
  if (api_) api_->note(status);
  BlockingCalls::unpin();
  if (!is_posted) {
    request.reply.send(status == 0 && !request.validates ? kUnvalidated : status, request.out.bytes());
  } else if (status != 0) {
    link_->defer_error(request.op, status);
  }
}

ApiSession& Session::api_session() {
  if (api_) return *api_;
  api_ = backend_.open(link_, *tenant_);
  const auto has_loose_descriptor = [this] {
    const std::lock_guard lock(socket_mutex_);
    return arrived_segment_.has_value();
  };
  suspension_.emplace(*api_, SessionParts{supervisor_, memory_file_, ring_, segments_, has_loose_descriptor}, *member_,
                      stopped_);
  // Only now: a driver that starts counts its cores, and later clients may have more.
  placement_ = tenant_->worker.placement.admit(record_);
  return *api_;
}

int32_t Session::dispatch(Api api, Request& request) {
  if (api == Api::kCore) return execute_core(static_cast<CoreOp>(request.op), request);
  if (api != backend_.api.descriptor.id) throw ProtocolError("a command is for another API");
  const auto mark = tenant_->worker.mark_command;
  const std::shared_ptr<void> range =
      mark != nullptr ? mark(client_, backend_.api.name_of_command(request.op)) : nullptr;
  return api_session().execute(request);
}

int32_t Session::execute_core(CoreOp op, Request& request) {
  const auto subject = request.in.get<uint64_t>();
  switch (op) {
    case CoreOp::kAttachSegment:
      segments_.attach(subject, take_segment());
      return 0;
    case CoreOp::kDetachSegment:
      segments_.detach(subject);
      return 0;
    case CoreOp::kLendFile:
      segments_.keep_file(subject, take_segment());
      return 0;
    case CoreOp::kDescribeDriver:
      request.out.put_array(api_session().describe_driver());
      return 0;
    case CoreOp::kTakeText:
      link_->take_text(request.out);
      return 0;
    case CoreOp::kFetchReply:
      std::exchange(request.reply, {}).send(0, link_->take_kept_reply(static_cast<uint32_t>(subject)));
      return 0;
  }
  throw ProtocolError("unknown command");
}

}  // namespace calrun::worker
