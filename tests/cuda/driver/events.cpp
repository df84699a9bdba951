#include "tests/cuda/driver/streams.h"

namespace calrun::test_driver {
namespace {

std::shared_ptr<Event> event_to_wait_for(CUevent handle) {
  auto event = lookup<Event>(handle);
  event->owner->checked();
  forbid_capture_of(*event);
  return event;
}

}  // namespace

void Event::record(Mark new_mark) {
  mark = std::move(new_mark);
  capture = nullptr;
}

Operation event_operation(CUgraphNodeType type, CUevent event) {
  require(try_lookup<Event>(event) != nullptr);
  Operation operation(type);
  (type == CU_GRAPH_NODE_TYPE_EVENT_RECORD ? operation.parameters.eventRecord.event
                                           : operation.parameters.eventWait.event) = event;
  return operation;
}

void record_event(Event& event, Stream& stream, unsigned flags) {
  require(event.owner == stream.owner, CUDA_ERROR_INVALID_HANDLE);
  require_flags(flags, CU_EVENT_RECORD_EXTERNAL);
  if (flags == CU_EVENT_RECORD_EXTERNAL) {
    require(stream.capture != nullptr, CUDA_ERROR_ILLEGAL_STATE);
    capture_operation(stream, event_operation(CU_GRAPH_NODE_TYPE_EVENT_RECORD, event.handle()));
  } else if (stream.capture) {
    event.capture = stream.capture;
    event.frontier = stream.frontier;
  } else {
    event.record(stream.enqueue(nullptr));
  }
}

void cuEventCreate(CUevent* handle, unsigned flags) {
  Context& context = current_context();
  require_flags(flags, CU_EVENT_BLOCKING_SYNC | CU_EVENT_DISABLE_TIMING | CU_EVENT_INTERPROCESS);
  require(handle && (!(flags & CU_EVENT_INTERPROCESS) || (flags & CU_EVENT_DISABLE_TIMING)));
  const auto event = std::make_shared<Event>();
  event->flags = flags;
  publish(event, &context, Counted::kYes);
  *handle = event->handle();
}

void cuEventDestroy_v2(CUevent handle) {
  const auto event = lookup<Event>(handle);
  event->owner->checked();
  destroy(*event);
}

void cuEventRecordWithFlags(CUevent event, CUstream stream, unsigned flags) {
  record_event(*lookup<Event>(event), *use_stream(stream), flags);
}

void cuEventRecord(CUevent event, CUstream stream) { test_driver::cuEventRecordWithFlags(event, stream, 0); }

CUresult cuEventQuery(CUevent handle) {
  const auto event = event_to_wait_for(handle);
  begin_unsafe_call();
  return reached(event->mark) ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}

void cuEventSynchronize(CUevent handle) {
  const auto event = event_to_wait_for(handle);
  begin_unsafe_call();
  event->owner->wait_for({event->mark});
}

CUresult cuEventElapsedTime_v2(float* milliseconds, CUevent start_handle, CUevent end_handle) {
  require(milliseconds);
  const auto start = event_to_wait_for(start_handle);
  const auto end = event_to_wait_for(end_handle);
  const bool timed = !((start->flags | end->flags) & CU_EVENT_DISABLE_TIMING);
  require(timed && start->mark && end->mark && start->owner == end->owner, CUDA_ERROR_INVALID_HANDLE);
  if (!reached(start->mark) || !reached(end->mark)) return CUDA_ERROR_NOT_READY;
  *milliseconds = std::chrono::duration<float, std::milli>(end->mark->time - start->mark->time).count();
  return CUDA_SUCCESS;
}

CUresult cuEventElapsedTime(float* milliseconds, CUevent start, CUevent end) {
  return test_driver::cuEventElapsedTime_v2(milliseconds, start, end);
}

void cuStreamWaitEvent(CUstream stream_handle, CUevent event_handle, unsigned flags) {
  const auto stream = use_stream(stream_handle);
  const auto event = lookup<Event>(event_handle);
  require_flags(flags, CU_EVENT_WAIT_EXTERNAL);
  if (flags == CU_EVENT_WAIT_EXTERNAL) {
    require(stream->capture != nullptr, CUDA_ERROR_ILLEGAL_STATE);
    capture_operation(*stream, event_operation(CU_GRAPH_NODE_TYPE_WAIT_EVENT, event_handle));
  } else if (stream->capture || event->capture) {
    capture_event_wait(*stream, *event);
  } else {
    stream->enqueue(nullptr, {event->mark});
  }
}

void cuCtxRecordEvent(CUcontext context_handle, CUevent event_handle) {
  Context& context = given_or_current_context(context_handle);
  const auto event = lookup<Event>(event_handle);
  require(event->owner == &context, CUDA_ERROR_INVALID_HANDLE);
  forbid_captures_in(context);
  // A stream of its own, so that no other is held up.
  const auto observer = new_stream(context, CU_STREAM_NON_BLOCKING, Counted::kNo);
  event->record(observer->enqueue(nullptr, context.tails()));
  destroy(*observer);
}

void cuCtxWaitEvent(CUcontext context_handle, CUevent event_handle) {
  Context& context = given_or_current_context(context_handle);
  const auto event = lookup<Event>(event_handle);
  forbid_captures_in(context);
  if (event->capture) forbid_captures_in(*event->owner);
  forbid_capture_of(*event);
  std::erase_if(context.state.barriers, reached);
  context.state.barriers.push_back(event->mark);
}

}  // namespace calrun::test_driver
