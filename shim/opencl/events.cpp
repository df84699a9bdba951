// An event costs nothing until somebody asks about it. From then on its status is read from shared memory.

#include "shim/opencl/marshallers.h"

namespace calrun::shim::opencl {
namespace {

cl_int outcome_of(int32_t signalled, cl_int trigger) {
  if (signalled == kServiceFailure) return kDeviceLost;
  return signalled < 0 ? signalled : trigger;
}

void learn(_cl_event& event, cl_int status) {
  cl_int known = event.status.load();
  while (known > CL_COMPLETE && status < known && !event.status.compare_exchange_weak(known, status)) {
  }
}

// With the event's mutex held.
void watch(_cl_event& event, cl_int trigger, bool is_awaited = false) {
  Completion& reached = event.reached.at(trigger);
  if (reached) return;
  reached = Completion(event.owner->connection.completions());
  event.owner->post(Op::kWatchEvent, EventWatch{event.id, trigger, reached.token(), is_awaited ? 1U : 0U});
}

void watch_for_completion(_cl_event& event) {
  const std::lock_guard lock(event.mutex);
  if (event.status > CL_COMPLETE) watch(event, CL_COMPLETE, true);
}

void poll(_cl_event& event) {
  Client& client = *event.owner;
  const std::lock_guard lock(event.mutex);
  if (!event.is_polled) {
    // A watch would answer too late: after clFinish, the very first look must say that it is complete.
    learn(event, client.call(Op::kGetEventStatus, event.id).payload.get<cl_int>());
    for (cl_int trigger = CL_COMPLETE; trigger < event.status; ++trigger) watch(event, trigger);
    event.is_polled = true;
    return;
  }
  for (cl_int trigger = CL_COMPLETE; trigger <= CL_SUBMITTED; ++trigger) {
    const Completion& reached = event.reached.at(trigger);
    if (reached && reached.is_done()) learn(event, outcome_of(reached.status(), trigger));
  }
  if (event.status > CL_COMPLETE) client.connection.channel().check_alive_now_and_then();
}

cl_int execution_status(_cl_event& event) {
  if (event.type != CL_COMMAND_USER && event.status > CL_COMPLETE) poll(event);
  const cl_int status = event.status;
  event.owner->connection.drain();
  return status;
}

// The driver has no event for a command that the worker holds, or that failed after its call had returned.
template <class Ask, class Otherwise>
auto ask_about_event(const Ask& ask, const Otherwise& otherwise) {
  try {
    return ask();
  } catch (const Failure& failure) {
    if (failure.status != CL_INVALID_EVENT) throw;
    return otherwise();
  }
}

cl_command_type type_of(_cl_event& event) {
  if (event.type != 0) return event.type;
  return ask_about_event([&] { return info<cl_command_type>(forward::clGetEventInfo, &event, CL_EVENT_COMMAND_TYPE); },
                         [&] { return event.expected_type; });
}

// Programs ask for the times of many events in a row, so one round trip brings those of the next ones too.
std::optional<EventTimes> times_of(_cl_event& event) {
  constexpr size_t kMostAtOnce = 128;
  if (!event.queue || !event.queue->is_profiled) return std::nullopt;
  std::list<cl_event>& untimed = event.queue->untimed;
  const std::lock_guard lock(event.queue->mutex);
  if (!event.among_untimed) return event.times;
  auto next = *event.among_untimed;
  std::vector<ObjectId> ids;
  for (auto each = next; each != untimed.end() && ids.size() < kMostAtOnce; ++each) ids.push_back((*each)->id);
  Reply reply = event.owner->call(Op::kGetEventTimes, ids);
  for (; !reply.payload.empty(); next = untimed.erase(next)) {
    (*next)->times = reply.payload.get<EventTimes>();
    (*next)->among_untimed.reset();
  }
  return event.times;
}

cl_int give_time(const InfoTarget& target, _cl_event& event, cl_profiling_info query) {
  const bool is_usual = query >= CL_PROFILING_COMMAND_QUEUED && query <= CL_PROFILING_COMMAND_END;
  if (const std::optional<EventTimes> times = is_usual ? times_of(event) : std::nullopt) {
    learn(event, CL_COMPLETE);
    return target.give(times->at(query - CL_PROFILING_COMMAND_QUEUED));
  }
  return ask_about_event([&] { return target.forward_to(forward::clGetEventProfilingInfo, &event, query); },
                         [] { return CL_PROFILING_INFO_NOT_AVAILABLE; });
}

Ref<_cl_event> make_unset_event(cl_context context) {
  Client& client = Client::get();
  auto event = client.make<_cl_event>(&client.check(context));
  event->type = CL_COMMAND_USER;
  event->status = CL_SUBMITTED;
  ++client.unset_user_events();
  return event;
}

}  // namespace

Ref<_cl_event> create_host_step(cl_context context) {
  auto event = make_unset_event(context);
  event->owner->post(Op::kCreateHostStep, event->id);
  event->is_bound = true;
  return event;
}

void await_event(_cl_event& event, Connection::Help offered) {
  watch_for_completion(event);
  if (event.status > CL_COMPLETE)
    learn(event, outcome_of(event.owner->connection.await(event.reached[CL_COMPLETE], offered), CL_COMPLETE));
}

cl_event manual::clCreateUserEvent(cl_context context, cl_int* /*errcode_ret*/) {
  Client& client = Client::get();
  auto event = make_unset_event(context);
  const ValidationKey key = ValidationKey().add(context->id.bits()).add(static_cast<uint64_t>(Op::kCreateUserEvent));
  if (client.connection.validated().contains(key)) {
    client.post(Op::kCreateUserEvent, event->id, context->id);
  } else {
    client.call(Op::kCreateUserEvent, event->id, context->id);
    client.connection.validated().add(key);
  }
  event->is_bound = true;
  return event.detach();
}

cl_int manual::clSetUserEventStatus(cl_event event, cl_int execution_status) {
  Client& client = Client::get();
  require(client.check(event).type == CL_COMMAND_USER, CL_INVALID_EVENT);
  require(execution_status <= CL_COMPLETE, CL_INVALID_VALUE);
  // Held until the command is in the ring, so that it comes before the release by a thread that saw the new status.
  const Ref<_cl_event> keep(event);
  cl_int unset = CL_SUBMITTED;
  require(event->status.compare_exchange_strong(unset, execution_status), CL_INVALID_OPERATION);
  --client.unset_user_events();
  Adoption::merge_those_in_use();
  client.device_memory().use_again();
  client.post(Op::kSetUserEvent, event->id, execution_status);
  return CL_SUCCESS;
}

cl_int manual::clWaitForEvents(cl_uint num_events, const cl_event* event_list) {
  require(num_events != 0 && event_list != nullptr, CL_INVALID_VALUE);
  Client& client = Client::get();
  const std::span events(event_list, num_events);
  for (cl_event event : events) require(client.check(event).context == events[0]->context, CL_INVALID_CONTEXT);
  for (cl_event event : events) watch_for_completion(*event);
  bool any_failed = false;
  for (cl_event event : events) {
    await_event(*event, Connection::Help::kWithCallbacks);
    any_failed = any_failed || event->status < CL_COMPLETE;
  }
  client.connection.drain();
  client.report_deferred_error();
  return any_failed ? CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST : CL_SUCCESS;
}

cl_int manual::clSetEventCallback(cl_event event, cl_int command_exec_callback_type,
                                  void(CL_CALLBACK* pfn_notify)(cl_event, cl_int, void*), void* user_data) {
  Client& client = Client::get();
  const Ref<_cl_event> subject(&client.check(event));
  const cl_int trigger = command_exec_callback_type;
  require(pfn_notify != nullptr && trigger >= CL_COMPLETE && trigger <= CL_SUBMITTED, CL_INVALID_VALUE);
  // As drivers do when the moment has passed.
  if (const cl_int known = event->status; known <= trigger) {
    client.connection.drain();
    pfn_notify(event, outcome_of(known, trigger), user_data);
    return CL_SUCCESS;
  }
  const Token token = client.connection.callback([subject, trigger, pfn_notify, user_data](int32_t signalled) {
    learn(*subject, outcome_of(signalled, trigger));
    pfn_notify(subject.get(), outcome_of(signalled, trigger), user_data);
  });
  client.post(Op::kWatchEvent, EventWatch{event->id, trigger, token});
  return CL_SUCCESS;
}

cl_int manual::clGetEventInfo(cl_event event, cl_event_info param_name, size_t param_value_size, void* param_value,
                              size_t* param_value_size_ret) {
  const InfoTarget target{param_value_size, param_value, param_value_size_ret};
  check(event);
  if (param_name == CL_EVENT_COMMAND_EXECUTION_STATUS) return target.give(execution_status(*event));
  if (param_name == CL_EVENT_COMMAND_QUEUE) return target.give(event->queue.get());
  if (param_name == CL_EVENT_COMMAND_TYPE) return target.give(type_of(*event));
  return answer(target, forward::clGetEventInfo, event, param_name, CL_EVENT_CONTEXT, CL_EVENT_REFERENCE_COUNT);
}

cl_int manual::clGetEventProfilingInfo(cl_event event, cl_profiling_info param_name, size_t param_value_size,
                                       void* param_value, size_t* param_value_size_ret) {
  const InfoTarget target{param_value_size, param_value, param_value_size_ret};
  check(event);
  require_success(give_time(target, *event, param_name));
  if (event->first_part && param_name >= CL_PROFILING_COMMAND_QUEUED && param_name <= CL_PROFILING_COMMAND_START) {
    require_success(give_time(target, *event->first_part, param_name));
  }
  // Success tells the application that the command is complete, so its data must be in place.
  if (event->status > CL_COMPLETE)
    learn(*event, event->owner->call(Op::kGetEventStatus, event->id).payload.get<cl_int>());
  event->owner->connection.drain();
  return CL_SUCCESS;
}

}  // namespace calrun::shim::opencl
