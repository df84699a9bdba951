// Streams, events, and waiting for them.

#include "daemon/cuda/streams.h"

#include "daemon/cuda/marshallers.h"

namespace calrun::worker::cuda {
namespace {

// A wait for several streams. It ends, with the first failure, when the last of its parts lets go of it.
struct JointWait {
  explicit JointWait(CompletionToken its_token) : token(std::move(its_token)) {}
  JointWait(const JointWait&) = delete;
  JointWait& operator=(const JointWait&) = delete;
  ~JointWait() { token.signal(status); }

  CompletionToken token;
  int32_t status = CUDA_SUCCESS;
};

std::vector<std::shared_ptr<Stream>> streams_of_wait(Client& client, Wait wait, uint64_t handle) {
  if (wait >= Wait::kChunk) return {client.stream(reinterpret_cast<CUstream>(handle))};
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

void start_wait(Client& client, Wait wait, uint64_t handle, const std::function<void(int32_t)>& end_part) {
  if (wait == Wait::kEvent) {
    const auto event = std::static_pointer_cast<CUevent_st>(client.objects.get({kKindOf<CUevent>, handle}).state);
    return client.watch(event.get(), event, true, end_part);
  }
  for (const auto& stream : streams_of_wait(client, wait, handle)) {
    // The driver's query also gives its status on waiting for a capturing stream.
    const bool needs_mark = stream->is_busy() && !stream->is_capturing();
    const CUresult status = needs_mark ? CUDA_ERROR_NOT_READY : driver().cuStreamQuery(stream->real);
    // A pool gives memory back only when the driver synchronises.
    if (status == CUDA_SUCCESS && client.pool_charges.has_any()) driver().cuStreamSynchronize(stream->real);
    if (status == CUDA_ERROR_NOT_READY) {
      client.after(stream, wait != Wait::kStaging, end_part);
    } else {
      end_part(status);
    }
  }
}

}  // namespace

const std::shared_ptr<Stream>& Client::stream(CUstream handle_untrusted) {
  if (is_legacy_stream(handle_untrusted) || is_stream_of_thread(handle_untrusted)) {
    return context().default_stream(handle_untrusted);
  }
  return objects.get(key_of<CUstream>(handle_untrusted)).as<std::shared_ptr<Stream>>();
}

Stream& Client::enqueue_on(const std::shared_ptr<Stream>& stream) {
  if (backlog.wants_sample() && !stream->is_capturing()) backlog.follow(fence(stream));
  stream->context.prepare(*stream);
  may_have_written = true;
  return *stream;
}

// By asking: a host callback would be slower, and would not come after a fault.
void Client::watch(const void* lane, Event event, bool is_urgent, std::function<void(int32_t)> action) {
  const auto query = [event = std::move(event), synchronises = is_urgent && pool_charges.has_any()]() -> int32_t {
    const CUresult status = driver().cuEventQuery(event.get());
    if (status == CUDA_SUCCESS && synchronises) driver().cuEventSynchronize(event.get());
    return status == CUDA_ERROR_NOT_READY ? Poller::kPending : status;
  };
  poller->add({.lane = number_of(lane),
               .rank = is_urgent ? Poller::kWait : Poller::kHousekeeping,
               .is_urgent = is_urgent,
               .query = query,
               .action = std::move(action)});
}

void Client::after(const std::shared_ptr<Stream>& stream, bool is_urgent, std::function<void(int32_t)> action) {
  watch(stream.get(), stream->mark(), is_urgent,
        [this, stream, submitted = stream->submitted, action = std::move(action)](int32_t status) {
          if (status == CUDA_SUCCESS) stream->finish_through(submitted);
          note(status);
          action(status);
        });
}

std::function<bool()> Client::fence(const std::shared_ptr<Stream>& stream) {
  const auto is_done = std::make_shared<bool>(false);
  after(stream, false, [is_done](int32_t /*status*/) { *is_done = true; });
  return [this, is_done] {
    if (!*is_done) poller->poll();
    return *is_done;
  };
}

void Client::retire(const std::shared_ptr<Stream>& stream) {
  abandon_capture(*stream);
  const auto remove = [stream](int32_t /*status*/) { stream->context.remove_stream(*stream); };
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
  client.objects.own(
      key_of<CUevent>(handle), [] { return CUDA_SUCCESS; }, std::move(event), key_of_context(client.context()));
  return handle;
}

int32_t handlers::Await(Client& client, Request& request) {
  const auto wait = request.in.get<Wait>();
  const auto handle = request.in.get<uint64_t>();
  const auto end_part = [&client, joint = std::make_shared<JointWait>(client.take_token(request.in))](int32_t status) {
    client.note(status);
    client.pool_charges.refresh();
    if (joint->status == CUDA_SUCCESS) joint->status = status;
  };
  if (wait != Wait::kStaging) client.tenant.record.waits.add();
  try {
    start_wait(client, wait, handle, end_part);
  } catch (const Failure& failure) {
    end_part(failure.status);
  }
  // Kernels that have finished hand over their output first.
  if (wait != Wait::kStaging) client.poller->poll();
  return CUDA_SUCCESS;
}

int32_t handlers::ForgetThread(Client& client, Request& request) {
  auto* name = request.in.get<CUstream>();
  if (!is_stream_of_thread(name)) throw ProtocolError("that is no thread's stream");
  client.for_each_context([&](Context& context) {
    if (const auto stream = context.take_stream_of_thread(name)) client.retire(stream);
  });
  return CUDA_SUCCESS;
}

CUresult custom::cuStreamCreateWithPriority(Client& client, CUstream* made, unsigned flags, int priority) {
  Context& context = client.context();
  require(made != nullptr && flags <= CU_STREAM_NON_BLOCKING);
  const auto stream =
      context.add_stream(flags == CU_STREAM_DEFAULT ? Stream::kBlocking : Stream::kNonBlocking, priority);
  const auto release = [&client, stream] {
    client.retire(stream);
    return CUDA_SUCCESS;
  };
  client.objects.own(key_of<CUstream>(stream->real), release, std::make_shared<std::shared_ptr<Stream>>(stream),
                     key_of_context(context));
  *made = stream->real;
  return CUDA_SUCCESS;
}

CUresult custom::cuStreamQuery(Client& client, CUstream handle) {
  const auto& asked = client.stream(handle);
  for (const auto& stream : asked->context.awaited_by(asked)) {
    const CUresult status = driver().cuStreamQuery(stream->real);
    if (status != CUDA_SUCCESS) return status;
    stream->finish_through(stream->submitted);
  }
  return CUDA_SUCCESS;
}

void before::cuStreamWaitValue32_v2(Client& client, CUdeviceptr address, cuuint32_t value, unsigned flags) {
  client.awaited_values.add(address, value, flags, false);
}

void before::cuStreamWaitValue64_v2(Client& client, CUdeviceptr address, cuuint64_t value, unsigned flags) {
  client.awaited_values.add(address, value, flags, true);
}

void before::cuStreamBatchMemOp_v2(Client& client, unsigned count, CUstreamBatchMemOpParams* operations) {
  if (operations != nullptr) client.awaited_values.add({operations, count});
}

CUresult custom::cuStreamGetFlags(Client& client, CUstream stream, unsigned* flags) {
  given(flags) = client.stream(stream)->role == Stream::kNonBlocking ? CU_STREAM_NON_BLOCKING : CU_STREAM_DEFAULT;
  return CUDA_SUCCESS;
}

CUresult custom::cuStreamGetCtx(Client& client, CUstream stream, CUcontext* context) {
  given(context) = client.stream(stream)->context.handle;
  return CUDA_SUCCESS;
}

CUresult custom::cuStreamGetDevice(Client& client, CUstream stream, CUdevice* device) {
  given(device) = client.ordinal_of(client.stream(stream)->context.device.handle);
  return CUDA_SUCCESS;
}

CUresult custom::cuStreamSetAttribute(Client& client, CUstream stream, CUstreamAttrID id,
                                      const CUstreamAttrValue* value) {
  const CUlaunchAttribute attribute = for_driver<CUlaunchAttribute>(client, {id, {}, given(value)});
  return driver().cuStreamSetAttribute(client.stream(stream)->real, id, &attribute.value);
}

CUresult custom::cuEventCreate(Client& client, CUevent* made, unsigned flags) {
  const Context& context = client.context();
  check(client.with_all_memory([&] { return driver().cuEventCreate(made, flags); }));
  own_event(client, hold_event(context, *made));
  return CUDA_SUCCESS;
}

int32_t handlers::CreateEvents(Client& client, Request& request) {
  const auto flags = request.in.get<unsigned>();
  const auto count = request.in.get<uint8_t>();
  std::vector<CUevent> made;
  try {
    for (CUevent event = nullptr; made.size() < count; made.push_back(event))
      custom::cuEventCreate(client, &event, flags);
  } catch (const Failure&) {
    if (made.empty()) throw;
  }
  put(request.out, made);
  return CUDA_SUCCESS;
}

}  // namespace calrun::worker::cuda
