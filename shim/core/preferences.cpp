#include "shim/core/preferences.h"

#include "protocol/base/log.h"
#include "protocol/config/job.h"
#include "protocol/ipc/endpoint.h"
#include "shim/core/first_time.h"
#include "shim/core/library_settings.h"
#include "shim/core/runtime_options.h"

namespace calrun::shim {

Settings settings_for_joining(const Environment& environment) {
  Settings settings = read_settings(environment);
  struct FirstJoin : std::once_flag {};
  std::call_once(per_process<FirstJoin>(), [&] {
    log::configure(settings, "shim");
    // Under `calrun CMD` the launcher has done this.
    if (!environment.contains(kWorkloadVariable)) report_unused_settings(environment);
  });
  runtime_options();
  return settings;
}

Hello hello_of(Api api, const Settings& settings, const Environment& environment) {
  return {{api, settings.group, driver_settings(environment, settings.driver_variables, descriptor_of(api)),
           ProcessTraits::own()},
          {settings.memory_limit, settings.listed_devices, rank_of(environment).value_or(-1), settings.priority,
           settings.use_gpu, settings.devices, Route::kShared, settings.compute_limit, settings.suspend_after,
           settings.copy_after, settings.host_memory, static_cast<uint8_t>(settings.oversubscribe),
           static_cast<uint8_t>(settings.movable_memory)},
          workload_of(environment),
          settings.route == Route::kShared ? "CAL_ROUTE asks for that" : "nothing shows that sharing would fail"};
}

Message request_of_service(Descriptor& socket, const Settings& settings, const Environment& environment,
                           MessageKind kind, Bytes payload) {
  const std::string path = service_socket_path(environment, settings.socket_path);
  socket = connect_to(path);
  auto answer = socket ? ask_service(socket.get(), path, kind, payload) : std::nullopt;
  if (!answer) {
    throw Error(text("no service runs at {}; start one with `calrun -p`, or run this as `calrun COMMAND`", path));
  }
  return *std::move(answer);
}

Message join_service(Descriptor& socket, const Settings& settings, const Environment& environment, Hello hello) {
  if (hello.client_policy.route == Route::kShared)
    hello.key.driver_settings.merge(library_settings(descriptor_of(hello.key.api), settings, environment));
  Writer request;
  hello.encode(request);
  Message welcome = request_of_service(socket, settings, environment, MessageKind::kHello, request.bytes());
  if (!welcome.attachment) throw Error("cannot join the service: out of descriptors (ulimit -n)");
  if (hello.client_policy.route == Route::kShared)
    log::info("{} is shared: {}", descriptor_of(hello.key.api).title, hello.reason);
  return welcome;
}

void report_unmet(const std::string& why, bool is_for_now) {
  if (is_first_time(why)) (is_for_now ? log::warning("{}", why) : log::error("{}", why));
  if (!is_for_now) throw Disconnected();
}

}  // namespace calrun::shim
