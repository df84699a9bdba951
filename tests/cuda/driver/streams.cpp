#include "tests/cuda/driver/streams.h"

namespace calrun::test_driver {
namespace {

std::shared_ptr<Stream> per_thread_stream(Context& context) {
  std::shared_ptr<Object>& stream = this_thread().default_streams[&context];
  if (!stream || !stream->live) stream = new_stream(context, CU_STREAM_DEFAULT, Counted::kNo);
  return std::static_pointer_cast<Stream>(stream);
}

bool names_default_stream(CUstream handle) {
  return !handle || handle == CU_STREAM_LEGACY || handle == CU_STREAM_PER_THREAD;
}

CUlaunchAttributeValue& stream_attribute(Stream& stream, CUstreamAttrID id) {
  require(stream.attributes.contains(id));
  return stream.attributes[id];
}

std::shared_ptr<Stream> stream_to_wait_for(CUstream handle) {
  auto stream = use_stream(handle);
  forbid_capture_of(*stream);
  begin_unsafe_call();
  return stream;
}

}  // namespace

void Stream::retire() {
  abandon_capture(*this);
  lane->close();
}

Marks Stream::implicit_dependencies() const {
  Marks marks = owner->state.barriers;
  if (is_legacy()) {
    for (const auto& other : owner->state.streams) {
      if (other.get() != this && !(other->flags & CU_STREAM_NON_BLOCKING)) marks.push_back(other->lane->tail());
    }
  } else if (!(flags & CU_STREAM_NON_BLOCKING)) {
    marks.push_back(owner->state.legacy_stream->lane->tail());
  }
  std::erase_if(marks, reached);
  return marks;
}

Marks Stream::pending() const {
  Marks marks = is_legacy() ? implicit_dependencies() : Marks{};
  if (!reached(lane->tail())) marks.push_back(lane->tail());
  return marks;
}

Mark Stream::enqueue_even_after_fault(Work work, Marks after) {
  for (Mark& mark : implicit_dependencies()) after.push_back(std::move(mark));
  return lane->push(std::move(after), std::move(work));
}

Mark Stream::enqueue(StreamWork work, Marks after) {
  const auto guarded = [context = owner, work = std::move(work)] {
    try {
      if (work && context->fault == CUDA_SUCCESS) work(*context);
    } catch (const Failure& failure) {
      context->set_fault(failure.code);
    }
  };
  return enqueue_even_after_fault(guarded, std::move(after));
}

Mark Stream::submit(Operation operation) {
  if (!capture) return enqueue(std::move(operation.run));
  capture_operation(*this, std::move(operation));
  return nullptr;
}

std::shared_ptr<Stream> new_stream(Context& context, unsigned flags, Counted counted) {
  auto stream = std::make_shared<Stream>();
  stream->flags = flags;
  stream->attributes[CU_STREAM_ATTRIBUTE_ACCESS_POLICY_WINDOW] = {};
  stream->attributes[CU_STREAM_ATTRIBUTE_SYNCHRONIZATION_POLICY].syncPolicy = CU_SYNC_POLICY_AUTO;
  stream->attributes[CU_STREAM_ATTRIBUTE_PRIORITY].priority = 0;
  stream->attributes[CU_STREAM_ATTRIBUTE_MEM_SYNC_DOMAIN_MAP].memSyncDomainMap = {0, 1};
  stream->attributes[CU_STREAM_ATTRIBUTE_MEM_SYNC_DOMAIN].memSyncDomain = CU_LAUNCH_MEM_SYNC_DOMAIN_DEFAULT;
  publish(stream, &context, counted);
  std::erase_if(context.state.streams, [](const auto& old) { return !old->live && reached(old->lane->tail()); });
  context.state.streams.push_back(stream);
  return stream;
}

std::shared_ptr<Stream> find_stream(CUstream handle) {
  if (!names_default_stream(handle)) return lookup<Stream>(handle);
  const bool per_thread = handle ? handle == CU_STREAM_PER_THREAD : this_thread().per_thread_default_stream;
  return per_thread ? per_thread_stream(current_context()) : current_context().state.legacy_stream;
}

std::shared_ptr<Stream> use_stream(CUstream handle) {
  auto stream = find_stream(handle);
  stream->owner->checked();
  forbid_implicit_capture(*stream);
  return stream;
}

void cuStreamCreateWithPriority(CUstream* handle, unsigned flags, int priority) {
  Context& context = current_context();
  require(handle);
  require_flags(flags, CU_STREAM_NON_BLOCKING);
  const auto stream = new_stream(context, flags, Counted::kYes);
  stream->attributes[CU_STREAM_ATTRIBUTE_PRIORITY].priority = std::clamp(priority, kGreatestPriority, 0);
  *handle = stream->handle();
}

void cuStreamCreate(CUstream* handle, unsigned flags) { test_driver::cuStreamCreateWithPriority(handle, flags, 0); }

void cuStreamDestroy_v2(CUstream handle) {
  const auto stream = lookup<Stream>(handle);
  stream->owner->checked();
  destroy(*stream);
}

void cuStreamGetPriority(CUstream handle, int* priority) {
  required(priority) = find_stream(handle)->attributes[CU_STREAM_ATTRIBUTE_PRIORITY].priority;
}

void cuStreamGetFlags(CUstream handle, unsigned* flags) { required(flags) = find_stream(handle)->flags; }
void cuStreamGetId(CUstream handle, unsigned long long* id) { required(id) = find_stream(handle)->id; }
void cuStreamGetCtx(CUstream handle, CUcontext* context) { required(context) = find_stream(handle)->owner->handle(); }

void cuStreamGetCtx_v2(CUstream handle, CUcontext* context, CUgreenCtx* green_context) {
  set_optional(context, find_stream(handle)->owner->handle());
  set_optional(green_context, nullptr);
}

void cuStreamGetDevice(CUstream handle, CUdevice* device) {
  required(device) = find_stream(handle)->owner->device.ordinal;
}

void cuStreamGetAttribute(CUstream handle, CUstreamAttrID id, CUstreamAttrValue* value) {
  required(value) = stream_attribute(*find_stream(handle), id);
}

void cuStreamSetAttribute(CUstream handle, CUstreamAttrID id, const CUstreamAttrValue* value) {
  CUstreamAttrValue accepted = required(value);
  if (id == CU_STREAM_ATTRIBUTE_PRIORITY) accepted.priority = std::clamp(accepted.priority, kGreatestPriority, 0);
  if (id == CU_STREAM_ATTRIBUTE_SYNCHRONIZATION_POLICY) {
    require(accepted.syncPolicy >= CU_SYNC_POLICY_AUTO && accepted.syncPolicy <= CU_SYNC_POLICY_BLOCKING_SYNC);
  }
  stream_attribute(*find_stream(handle), id) = accepted;
}

void cuStreamCopyAttributes(CUstream destination_handle, CUstream source_handle) {
  const auto destination = find_stream(destination_handle);
  const auto source = find_stream(source_handle);
  require(destination->owner == source->owner);
  destination->attributes = source->attributes;
}

CUresult cuStreamQuery(CUstream handle) {
  return stream_to_wait_for(handle)->pending().empty() ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}

void cuStreamSynchronize(CUstream handle) {
  const auto stream = stream_to_wait_for(handle);
  stream->owner->wait_for(stream->pending());
}

}  // namespace calrun::test_driver
