#include "daemon/opencl/forms.h"

namespace calrun::worker::opencl {

int32_t handlers::on_create_user_event(Client& client, Request& request) {
  Call call(client, request);
  const auto name = call.get_value<Name>();
  client.bind(name, Command{client.user_events().create(call.get_handle<cl_context>()), nullptr, {}});
  return CL_SUCCESS;
}

int32_t handlers::on_set_user_event(Client& client, Request& request) {
  Call call(client, request);
  auto* event = call.get_handle<cl_event>();
  const auto status = call.get_value<cl_int>();
  require_success(client.user_events().set(event, status));
  if (status < 0) client.watcher().pay_failed();
  return CL_SUCCESS;
}

int32_t handlers::on_get_event_status(Client& client, Request& request) {
  const auto* event = client.find<cl_event>(request.in.get<Name>());
  request.out.put(event != nullptr ? status_of(event->handle()) : cl_int{CL_OUT_OF_RESOURCES});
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
  const cl_int flushed = command.queue ? driver().clFlush(command.queue->owned.get()) : CL_SUCCESS;
  client.watcher().watch(command, {watch.ticket, static_cast<cl_int>(watch.trigger)});
  return flushed;
}

}  // namespace calrun::worker::opencl
