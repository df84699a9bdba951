#include "daemon/opencl/marshallers.h"

namespace calrun::worker::opencl {

int32_t handlers::CreateUserEvent(Client& client, Request& request) {
  Call call(client, request);
  const auto id = call.get_value<ObjectId>();
  client.bind(id, Command{client.user_events().create(call.get_handle<cl_context>()), nullptr, {}});
  return CL_SUCCESS;
}

int32_t handlers::CreateHostStep(Client& client, Request& request) {
  client.held().add_host_step(request.in.get<ObjectId>());
  return CL_SUCCESS;
}

int32_t handlers::SetUserEvent(Client& client, Request& request) {
  const auto id = request.in.get<ObjectId>();
  const auto status = request.in.get<cl_int>();
  if (client.held().end_host_step(id, status)) return CL_SUCCESS;
  require_success(client.user_events().set(client.get<cl_event>(id).handle(), status));
  client.flusher().poll();
  if (status < 0) client.watcher().poll_all();
  return CL_SUCCESS;
}

int32_t handlers::GetEventStatus(Client& client, Request& request) {
  const auto id = request.in.get<ObjectId>();
  const auto* event = client.find<cl_event>(id);
  const cl_int if_unknown = client.held().will_make(id) ? CL_QUEUED : CL_OUT_OF_RESOURCES;
  request.out.put(event != nullptr ? status_of(event->handle()) : if_unknown);
  client.watcher().poll_finished();
  return CL_SUCCESS;
}

int32_t handlers::GetEventTimes(Client& client, Request& request) {
  for (const ObjectId id : request.in.get_array<ObjectId>()) {
    const auto* event = client.find<cl_event>(id);
    EventTimes times{};
    bool has_all = event != nullptr && event->handle() != nullptr && status_of(event->handle()) == CL_COMPLETE;
    for (cl_uint i = 0; has_all && i < times.size(); ++i)
      has_all = driver().clGetEventProfilingInfo(event->handle(), CL_PROFILING_COMMAND_QUEUED + i, sizeof(cl_ulong),
                                                 &times.at(i), nullptr) == CL_SUCCESS;
    if (!has_all) break;
    request.out.put(times);
  }
  client.watcher().poll_finished();
  return CL_SUCCESS;
}

int32_t handlers::WatchEvent(Client& client, Request& request) {
  const auto watch = request.in.get<EventWatch>();
  CompletionToken token(client.link, watch.token);
  const auto* event = client.find<cl_event>(watch.event);
  if (event == nullptr) {
    token.signal(CL_OUT_OF_RESOURCES);
    return CL_SUCCESS;
  }
  if (watch.is_awaited != 0) client.tenant.record.waits.add();
  const Command& command = event->command;
  const cl_int flushed = command.queue ? client.flusher().flush(command) : CL_SUCCESS;
  client.watcher().watch(command, {.token = std::move(token)}, static_cast<cl_int>(watch.trigger));
  return flushed;
}

}  // namespace calrun::worker::opencl
