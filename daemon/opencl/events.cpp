#include "daemon/opencl/forms.h"

namespace calrun::worker::opencl {

int32_t handlers::on_create_user_event(Client& client, Request& request) {
  Call call(client, request);
  const auto name = call.get_value<Name>();
  client.bind(name, Command{client.user_events().create(call.get_handle<cl_context>()), nullptr, {}});
  return CL_SUCCESS;
}

int32_t handlers::on_create_host_step(Client& client, Request& request) {
  client.held().add_host_step(request.in.get<Name>());
  return CL_SUCCESS;
}

int32_t handlers::on_set_user_event(Client& client, Request& request) {
  const auto name = request.in.get<Name>();
  const auto status = request.in.get<cl_int>();
  if (client.held().end_host_step(name, status)) return CL_SUCCESS;
  require_success(client.user_events().set(client.get<cl_event>(name).handle(), status));
  client.flusher().poll();
  if (status < 0) client.watcher().pay_all_due();
  return CL_SUCCESS;
}

int32_t handlers::on_get_event_status(Client& client, Request& request) {
  const auto name = request.in.get<Name>();
  const auto* event = client.find<cl_event>(name);
  const cl_int if_unknown = client.held().will_make(name) ? CL_QUEUED : CL_OUT_OF_RESOURCES;
  request.out.put(event != nullptr ? status_of(event->handle()) : if_unknown);
  client.watcher().pay_finished();
  return CL_SUCCESS;
}

int32_t handlers::on_watch_event(Client& client, Request& request) {
  const auto watch = request.in.get<EventWatch>();
  const auto* event = client.find<cl_event>(watch.event);
  if (event == nullptr) {
    client.link().pay(watch.ticket, CL_OUT_OF_RESOURCES);
    return CL_SUCCESS;
  }
  if (watch.is_awaited != 0) client.tenant().record.waits.add();
  const Command& command = event->command;
  const cl_int flushed = command.queue ? client.flusher().flush(command) : CL_SUCCESS;
  client.watcher().watch(command, {watch.ticket, static_cast<cl_int>(watch.trigger)});
  return flushed;
}

}  // namespace calrun::worker::opencl
