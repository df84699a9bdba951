// Queues reads and writes between staging and the device. See TransferPlan for the protocol.

#include "daemon/opencl/device_copy.h"
#include "daemon/opencl/marshallers.h"
#include "protocol/base/uncached_copy.h"
#include "protocol/opencl/image_layout.h"
#include "protocol/opencl/transfer_plan.h"

namespace calrun::worker::opencl {
namespace {

using Geometry = DeviceRegion::Geometry;

// Whether a native kernel in this queue may write the first `extent` bytes of the object, at no cost but the copy.
bool is_writable_natively(const Queue& queue, cl_mem memory, size_t extent) {
  if (queue.device.facts.kind != policy::DeviceFacts::kCpu) return false;
  const Driver& cl = driver();
  auto* device = info<cl_device_id>(cl.clGetCommandQueueInfo, queue.owned.get(), CL_QUEUE_DEVICE);
  const auto abilities =
      info<cl_device_exec_capabilities>(cl.clGetDeviceInfo, device, CL_DEVICE_EXECUTION_CAPABILITIES);
  // Not a sub-buffer: PoCL 3.1 gives a native kernel no valid address for one.
  return (abilities & CL_EXEC_NATIVE_KERNEL) != 0 &&
         info<cl_mem_object_type>(cl.clGetMemObjectInfo, memory, CL_MEM_TYPE) == CL_MEM_OBJECT_BUFFER &&
         info<cl_mem>(cl.clGetMemObjectInfo, memory, CL_MEM_ASSOCIATED_MEMOBJECT) == nullptr &&
         (info<cl_mem_flags>(cl.clGetMemObjectInfo, memory, CL_MEM_FLAGS) & CL_MEM_READ_ONLY) == 0 &&
         extent <= info<size_t>(cl.clGetMemObjectInfo, memory, CL_MEM_SIZE);
}

// A native kernel's arguments. The driver replaces the buffer's handle with its address.
struct NativeWrite {
  void* buffer;
  size_t offset;
  const std::byte* source;
  size_t size;

  static void run(void* arguments) {
    const auto& write = *static_cast<const NativeWrite*>(arguments);
    copy_past_caches(static_cast<std::byte*>(write.buffer) + write.offset, write.source, write.size);
  }
};

// A chunk whose slot is not ready waits in the worker, and so do the commands behind it. Only where a user event of the
// application's blocks the queue anyway do they all wait in the driver, behind gates, so that it can check each call.
class Transfer : public std::enable_shared_from_this<Transfer> {
 public:
  Transfer(Client& client, Enqueue& call, Request& request)
      : client_(client),
        event_(call.event_id()),
        region_(request.in.get<DeviceRegion>()),
        first_event_(request.in.get<ObjectId>()),
        plan_(request.in.get<TransferPlan>()),
        window_(request.segments.resolve(plan_.window)),
        ready_token_(client.link, plan_.ready),
        ready_chunks_(plan_.ready ? 0 : plan_.slots) {
    for (const Token token : request.in.get_array<Token>()) tokens_.emplace_back(client.link, token);
    const uint64_t chunks =
        plan_.size <= plan_.chunk_size ? 1 : (plan_.size - 1) / std::max<uint64_t>(plan_.chunk_size, 1) + 1;
    if (tokens_.size() != chunks || plan_.slots == 0 || plan_.chunk_size > window_.bytes.size() / plan_.slots ||
        (chunks > 1 && (plan_.chunk_size == 0 || !can_be_cut()))) {
      throw ProtocolError("a transfer's plan does not add up");
    }
  }

  cl_int start(Enqueue& call, bool posted, bool blocks) {
    blocks_ = blocks;
    bool& may_be_undelivered = client_.may_have_undelivered_reads;
    if (may_be_undelivered && client_.link->layout().host_copies.top == 0 && client_.poller->is_idle())
      may_be_undelivered = false;
    if (plan_.direction == Direction::kToHost && !blocks) may_be_undelivered = true;
    try {
      enqueue_first(call);
      return CL_SUCCESS;
    } catch (const Failure& failure) {
      // A blocked caller wakes at its token, and must find the cause there already.
      if (posted && !client_.held().is_doomed()) defer(failure.status);
      give_up(failure.status);
      return posted ? CL_SUCCESS : failure.status;
    }
  }

 private:
  size_t row_bytes() const { return plan_.size / std::max<size_t>(region_.extent[1], 1); }
  bool can_be_cut() const {
    return region_.is_linear() || (region_.extent[2] == 1 && row_bytes() != 0 && plan_.chunk_size % row_bytes() == 0);
  }

  void enqueue_first(Enqueue& call) {
    queue_ = call.queue();
    copy_ = DeviceCopy::of(client_, region_, plan_.direction);
    // The driver must not reach beyond the window.
    require(copy_.reach({}) == plan_.size, CL_INVALID_VALUE);
    writes_past_caches_ = plan_.direction == Direction::kToDevice && plan_.size >= kTooLargeToCache &&
                          region_.geometry == Geometry::kLinear &&
                          is_writable_natively(*queue_, copy_.memory, checked_sum(region_.origin[0], plan_.size));
    const WaitList given = call.wait_list();
    const bool is_confirmed = plan_.is_confirmed != 0;
    const bool uses_gates = (is_confirmed ? queue_->lane != 0 : ready_chunks_ < tokens_.size()) &&
                            client_.user_events().may_block(*queue_) &&
                            !client_.driver_state.has_blocking_flush(*queue_);
    // The gates come first, so that every command that could fail with them is sheltered.
    std::vector<cl_event> gates;
    for (size_t chunk = ready_chunks_; uses_gates && chunk < tokens_.size(); ++chunk)
      gates.push_back(client_.user_events().add_gate(plan_.id, queue_->context));
    cl_event confirmation =
        uses_gates && is_confirmed ? client_.user_events().add_gate(plan_.id, queue_->context) : nullptr;
    if (confirmation != nullptr) tokens_.back().hurry();
    if (plan_.ready) {
      ready_ = call.placeholder(true);
      client_.watcher().watch(ready_, {.token = std::move(ready_token_)});
    }
    while (queued_ < std::min(ready_chunks_, tokens_.size())) enqueue_next(given);
    for (cl_event gate : gates) {
      // A driver may report nothing of a batch until all of it is done.
      flush();
      // A gate opens only after the application's events, so it stands for them. Both together would not do: Intel's
      // CPU runtime crashes when two user events that one command waits for fail.
      client_.user_events().note_dependence(*queue_, {Owned<cl_event>::retained(gate), nullptr, {}});
      enqueue_next({gate});
    }
    flush();
    if (confirmation != nullptr) end_at(confirmation);
    if (queued_ == tokens_.size() && plan_.is_confirmed == 0) return finish();
    held_ = client_.held().suspend(queued_ != 0 ? HeldCommands::Reply::kNow : HeldCommands::Reply::kLater);
    client_.held().note_copies(held_, [self = shared_from_this()] {
      return status_of((self->last_.event ? self->last_ : self->ready_).event.get()) == CL_COMPLETE;
    });
    client_.waiting_transfers()[plan_.id] = [self = shared_from_this()](cl_int status) { self->go_on(status); };
    if (queued_ == tokens_.size()) finish();
  }

  // The next slot is ready, or else the transfer has failed.
  void go_on(cl_int status) {
    const bool is_doomed = status < 0;
    if (queued_ == tokens_.size()) return pass(false);
    try {
      require(!is_doomed, status);
      enqueue_next({});
      flush();
      client_.held().answer(held_, CL_SUCCESS);
      client_.held().note_progress(held_);
      if (queued_ < tokens_.size()) return;
      finish();
      if (plan_.is_confirmed != 0) return;
    } catch (const Failure& failure) {
      if (!client_.held().answer(held_, is_doomed ? CL_SUCCESS : failure.status) && !is_doomed) defer(failure.status);
      give_up(failure.status);
    }
    pass(is_doomed);
  }

  void pass(bool has_failed) {
    client_.waiting_transfers().erase(plan_.id);
    client_.held().pass(held_, has_failed);
  }

  void enqueue_next(WaitList waits) {
    if (queue_->lane == 0 && last_.event) waits.push_back(last_.event.get());
    last_ = client_.submit(queue_, true, [&](cl_event* event) { return enqueue(waits, event); });
    // Much staging should come back at once. Intel's CPU runtime tells of a failed user event only to earlier
    // callbacks.
    const bool is_awaited =
        blocks_ || plan_.size > kMaxInlineBytes || plan_.is_confirmed != 0 || client_.user_events().wants_commands();
    client_.watcher().watch(last_, {.token = std::move(tokens_[queued_])}, CL_COMPLETE, window_, is_awaited);
    if (queued_++ == 0 && first_event_) client_.bind(first_event_, last_);
  }

  // What follows then waits in the driver for the client's part.
  void end_at(cl_event gate) {
    client_.user_events().note_dependence(*queue_, {Owned<cl_event>::retained(gate), nullptr, {}});
    const std::array waits = {last_.event.get(), gate};
    last_ = client_.submit(queue_, true, [&](cl_event* event) {
      return driver().clEnqueueMarkerWithWaitList(queue_->owned.get(), waits.size(), waits.data(), event);
    });
    plan_.is_confirmed = 0;
  }

  void flush() { require_success(client_.flusher().flush(last_.event ? last_ : ready_)); }

  void finish() {
    client_.tenant.record.bytes_moved.add(plan_.size);
    if (event_) client_.bind(event_, last_);
    if (plan_.is_confirmed != 0) client_.held().await_client(held_);
  }

  void defer(cl_int error) const { client_.link->defer_error(static_cast<uint16_t>(Op::kTransfer), error); }

  cl_int enqueue(const WaitList& waits, cl_event* event) const {
    cl_command_queue queue = queue_->owned.get();
    std::byte* host = window_.bytes.data() + plan_.slot_of(queued_);
    const auto count = static_cast<cl_uint>(waits.size());
    DeviceCopy chunk = copy_;
    if (chunk.region.is_linear()) {
      chunk.region.origin[0] += plan_.start_of(queued_);
      chunk.region.extent[0] = plan_.size_of(queued_);
    } else if (tokens_.size() > 1) {
      chunk.region.origin[1] += plan_.start_of(queued_) / row_bytes();
      chunk.region.extent[1] = plan_.size_of(queued_) / row_bytes();
    }
    // The first and the last stay the driver's, for its checks and for the event's type.
    if (!writes_past_caches_ || queued_ == 0 || queued_ + 1 == tokens_.size())
      return chunk.enqueue(queue, {number_of(host), 0, 0}, count, Enqueue::pointer_to(waits), event);
    NativeWrite write{chunk.memory, chunk.region.origin[0], host, chunk.region.extent[0]};
    const void* handle_at = &write.buffer;
    return driver().clEnqueueNativeKernel(queue, NativeWrite::run, &write, sizeof write, 1, &chunk.memory, &handle_at,
                                          count, Enqueue::pointer_to(waits), event);
  }

  void give_up(cl_int error) {
    ready_token_.signal(error);
    client_.user_events().open_gate(plan_.id, error);
    for (CompletionToken& token : std::span(tokens_).subspan(queued_)) {
      // The window is in use for as long as chunks that the driver took are running.
      if (last_.event) {
        client_.watcher().watch(last_, {.action = [late = std::make_shared<CompletionToken>(std::move(token)), error](
                                                      cl_int status) { late->signal(status < 0 ? status : error); }});
      } else {
        token.signal(error);
      }
    }
  }

  Client& client_;
  ObjectId event_;
  DeviceRegion region_;
  ObjectId first_event_;
  TransferPlan plan_;
  std::vector<CompletionToken> tokens_;
  Block window_;
  CompletionToken ready_token_;
  size_t ready_chunks_;
  std::shared_ptr<const Queue> queue_;
  // Its memory is named in the command, and so stays while that is held.
  DeviceCopy copy_;
  uint64_t held_ = 0;
  bool blocks_ = false;
  bool writes_past_caches_ = false;
  size_t queued_ = 0;
  Command ready_;
  Command last_;
};

}  // namespace

int32_t handlers::Transfer(Client& client, Request& request) {
  Enqueue call(client, request);
  const auto transfer = std::make_shared<opencl::Transfer>(client, call, request);
  const bool blocks = request.in.get<cl_bool>() != CL_FALSE;
  if (blocks) client.tenant.record.waits.add();
  return transfer->start(call, request.is_posted(), blocks);
}

int32_t handlers::TransferOnDevice(Client& client, Request& request) {
  Enqueue call(client, request);
  const auto region = request.in.get<DeviceRegion>();
  DeviceCopy copy = DeviceCopy::of(client, region, request.in.get<Direction>());
  const auto other = request.in.get<AddressedRegion>();
  if (is_usm(client.check_svm(reinterpret_cast<void*>(other.address), copy.reach(other)))) copy.has_usm = true;
  client.tenant.record.bytes_moved.add(copy.reach({}));
  return call.run([&](cl_command_queue queue, auto... schedule) { return copy.enqueue(queue, other, schedule...); });
}

int32_t handlers::OpenGate(Client& client, Request& request) {
  const auto opening = request.in.get<GateOpening>();
  const auto status = static_cast<cl_int>(opening.status);
  if (const auto found = client.waiting_transfers().find(opening.transfer); found != client.waiting_transfers().end()) {
    const auto go_on = found->second;
    go_on(status);
  } else {
    client.user_events().open_gate(opening.transfer, status);
  }
  if (status < 0) client.watcher().poll_all();
  return CL_SUCCESS;
}

}  // namespace calrun::worker::opencl
