// Streams, events, and waiting for them.

#include "daemon/cuda/streams.h"

#include "daemon/cuda/forms.h"

namespace calrun::worker::cuda {
namespace {

// Pays its ticket when the last part of the wait lets go of it.
class Payment {
 public:
  Payment(Client& client, Ticket ticket) : client_(client), ticket_(ticket) {}
  Payment(const Payment&) = delete;
  Payment& operator=(const Payment&) = delete;
  ~Payment() {
    client_.note(status_);
    client_.link->pay(ticket_, status_, client_.text.any() ? 1 : 0);
  }

  void include(int32_t status) {
    if (status_ == CUDA_SUCCESS) status_ = status;
  }

 private:
  Client& client_;
  Ticket ticket_;
  int32_t status_ = CUDA_SUCCESS;
};

std::vector<std::shared_ptr<Stream>> streams_of_wait(Client& client, Wait wait, uint64_t handle) {
  if (wait >= Wait::kPiece) return {client.stream(reinterpret_cast<CUstream>(handle))};
  if (wait == Wait::kStream) {
    const auto& stream = client.stream(reinterpret_cast<CUstream>(handle));
    return stream->context.awaited_by(stream);
  }
  Context& context = client.context(reinterpret_cast<CUcontext>(handle));
  if (wait == Wait::kContext) {
    auto awaited = context.awaited_by(nullptr);
    // Asking any stream will tell of a fault.
    if (awaited.empty()) awaited.push_back(context.default_stream(nullptr));
    return awaited;
  }
  auto awaited = context.streams();
  std::erase_if(awaited, [](const auto& stream) { return !stream->is_busy() || stream->is_capturing(); });
  return awaited;
}

void start_wait(Client& client, Wait wait, uint64_t handle, const std::shared_ptr<Payment>& payment) {
  const auto pay_part = [payment](CUresult status) { payment->include(status); };
  if (wait == Wait::kEvent) {
    const auto event = std::static_pointer_cast<CUevent_st>(client.ledger.get({kKindOf<CUevent>, handle}).state);
    return client.watcher.watch(event.get(), event, true, pay_part);
  }
  for (const auto& stream : streams_of_wait(client, wait, handle)) {
    // The driver's query also gives its verdict on waiting for a capturing stream.
    const bool needs_mark = stream->is_busy() && !stream->is_capturing();
    const CUresult status = needs_mark ? CUDA_ERROR_NOT_READY : driver().cuStreamQuery(stream->real);
    if (status == CUDA_ERROR_NOT_READY) {
      client.after(stream, wait != Wait::kStaging, pay_part);
    } else {
      pay_part(status);
    }
  }
}

}  // namespace

const std::shared_ptr<Stream>& Client::stream(CUstream handle_untrusted) {
  if (is_legacy_stream(handle_untrusted) || is_stream_of_thread(handle_untrusted)) {
    return context().default_stream(handle_untrusted);
  }
  return ledger.get(Ledger::key_of<CUstream>(handle_untrusted)).as<std::shared_ptr<Stream>>();
}

Stream& Client::enqueue_on(CUstream handle_untrusted) {
  const std::shared_ptr<Stream> target = stream(handle_untrusted);
  if (backlog.wants_sample() && !target->is_capturing()) backlog.follow(fence(target));
  target->context.prepare(*target);
  return *target;
}

void Client::after(const std::shared_ptr<Stream>& stream, bool is_urgent, Watcher::Action action) {
  watcher.watch(stream.get(), stream->mark(), is_urgent,
                [this, stream, submitted = stream->submitted, action = std::move(action)](CUresult status) {
                  if (status == CUDA_SUCCESS) stream->finish_through(submitted);
                  note(status);
                  action(status);
                });
}

std::function<bool()> Client::fence(const std::shared_ptr<Stream>& stream) {
  const auto is_done = std::make_shared<bool>(false);
  after(stream, false, [is_done](CUresult /*status*/) { *is_done = true; });
  return [this, is_done] {
    if (!*is_done) watcher.poll();
    return *is_done;
  };
}

void Client::retire(const std::shared_ptr<Stream>& stream) {
  abandon_capture(*stream);
  const auto remove = [stream](CUresult /*status*/) { stream->context.remove_stream(*stream); };
  try {
    if (stream->is_busy() && !stream->is_capturing()) return after(stream, false, remove);
  } catch (const Failure& failure) {
    note(failure.status);
  }
  remove(CUDA_SUCCESS);
}

Event hold_event(const Context& context, CUevent made) {
  return {made, [real = context.real](CUevent event) mutable {
            driver().cuEventDestroy_v2(event);
            // A weak pointer can keep this deleter for long.
            real.reset();
          }};
}

CUevent own_event(Client& client, Event event) {
  CUevent handle = event.get();
  client.ledger.add(Ledger::key_of<CUevent>(handle),
                    {Client::key_of(client.context()), [] { return CUDA_SUCCESS; }, std::move(event)});
  return handle;
}

int32_t handlers::on_await(Client& client, Request& request) {
  const auto wait = request.in.get<Wait>();
  const auto handle = request.in.get<uint64_t>();
  const auto payment = std::make_shared<Payment>(client, request.in.get<Ticket>());
  if (wait != Wait::kStaging) client.tenant.record.waits.add();
  try {
    start_wait(client, wait, handle, payment);
  } catch (const Failure& failure) {
    payment->include(failure.status);
  }
  // Kernels that have finished hand over their output first.
  if (wait != Wait::kStaging) client.watcher.poll();
  return CUDA_SUCCESS;
}

int32_t handlers::on_forget_thread(Client& client, Request& request) {
  auto* name = request.in.get<CUstream>();
  if (!is_stream_of_thread(name)) throw ProtocolError("that is no thread's stream");
  client.for_each_context([&](Context& context) {
    if (const auto stream = context.take_stream_of_thread(name)) client.retire(stream);
  });
  return CUDA_SUCCESS;
}

CUresult served::cuStreamCreateWithPriority(Client& client, CUstream* made, unsigned flags, int priority) {
  Context& context = client.context();
  require(made != nullptr && flags <= CU_STREAM_NON_BLOCKING);
  const auto stream =
      context.add_stream(flags == CU_STREAM_DEFAULT ? Stream::kBlocking : Stream::kNonBlocking, priority);
  const auto release = [&client, stream] {
    client.retire(stream);
    return CUDA_SUCCESS;
  };
  client.ledger.add(Ledger::key_of<CUstream>(stream->real),
                    {Client::key_of(context), release, std::make_shared<std::shared_ptr<Stream>>(stream)});
  *made = stream->real;
  return CUDA_SUCCESS;
}

CUresult served::cuStreamQuery(Client& client, CUstream handle) {
  const auto& asked = client.stream(handle);
  for (const auto& stream : asked->context.awaited_by(asked)) {
    const CUresult status = driver().cuStreamQuery(stream->real);
    if (status != CUDA_SUCCESS) return status;
    stream->finish_through(stream->submitted);
  }
  return CUDA_SUCCESS;
}

CUresult served::cuStreamGetFlags(Client& client, CUstream stream, unsigned* flags) {
  given(flags) = client.stream(stream)->role == Stream::kNonBlocking ? CU_STREAM_NON_BLOCKING : CU_STREAM_DEFAULT;
  return CUDA_SUCCESS;
}

CUresult served::cuStreamGetCtx(Client& client, CUstream stream, CUcontext* context) {
  given(context) = client.stream(stream)->context.handle;
  return CUDA_SUCCESS;
}

CUresult served::cuStreamGetDevice(Client& client, CUstream stream, CUdevice* device) {
  given(device) = client.ordinal_of(client.stream(stream)->context.device.handle);
  return CUDA_SUCCESS;
}

CUresult served::cuStreamSetAttribute(Client& client, CUstream stream, CUstreamAttrID id,
                                      const CUstreamAttrValue* value) {
  const CUlaunchAttribute attribute = for_driver<CUlaunchAttribute>(client, {id, {}, given(value)});
  return driver().cuStreamSetAttribute(client.stream(stream)->real, id, &attribute.value);
}

CUresult served::cuEventCreate(Client& client, CUevent* made, unsigned flags) {
  const Context& context = client.context();
  check(driver().cuEventCreate(made, flags));
  own_event(client, hold_event(context, *made));
  return CUDA_SUCCESS;
}

}  // namespace calrun::worker::cuda
