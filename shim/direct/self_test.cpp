#include "shim/direct/self_test.h"

#include <filesystem>
#include "protocol/base/log.h"
#include "protocol/config/self_test_cache.h"
#include "shim/core/connection.h"
#include "shim/core/libraries.h"
#include "shim/core/library_settings.h"

namespace calrun::shim {
namespace {

std::string ask_for_self_test(const ApiDescriptor& api, const std::string& identity, const Settings& settings,
                              const Environment& environment) {
  Environment variables = device_settings(environment, settings.driver_variables, api);
  variables.erase("LD_LIBRARY_PATH");
  variables.merge(library_settings(api, settings, environment));
  for (const char* name : {kGroupVariable, "CAL_DRIVER_ENV"}) {
    if (environment.contains(name)) variables[name] = environment.at(name);
  }
  if (settings.use_gpu == UseGpu::kNo) variables["CAL_USE_GPU"] = "no";
  Writer request;
  request.put_array(identity);
  request.put(api.id);
  request.put(ProcessTraits::own());
  put_variables(request, variables);
  Descriptor socket;
  return request_of_service(socket, settings, environment, MessageKind::kSelfTest, request.bytes()).text();
}

}  // namespace

std::optional<Sign> sign_in_self_test(const BuiltApi& api) {
  Connection& connection = Connection::get(api);
  Reply reply = connection.call(CoreOp::kDescribeDriver);
  const std::string description(reply.status == 0 ? reply.payload.get_text() : "");

  const Environment environment = current_environment();
  const Environment variables = driver_settings(environment, connection.settings().driver_variables, api.descriptor);
  if (description.empty()) {
    // It may lie in a container that the service cannot see into.
    const bool has_own = library_settings(api.descriptor, connection.settings(), environment).contains(kLoaderVariable);
    return has_own ? std::optional(Sign{"the service finds no device through this process's own loader", false})
                   : std::nullopt;
  }
  // Another build of calrun may fare otherwise.
  std::error_code unknown;
  const auto build =
      std::filesystem::last_write_time(own_file("libcalrun_shim.so"), unknown).time_since_epoch().count();
  const std::string identity = identity_of_driver(text("{} {}", build, description), variables);
  std::optional<std::string> failure = recall_self_test(identity);
  try {
    if (!failure) failure = ask_for_self_test(api.descriptor, identity, connection.settings(), environment);
  } catch (const Error& error) {
    log::info("the driver is shared untested: {}", error.what());
    return std::nullopt;
  }
  if (failure->empty() && connection.channel().is_lost()) failure = "its start: the worker has died";
  if (failure->empty()) return std::nullopt;
  return Sign{text("the driver has failed calrun's self-test, at {}", *failure)};
}

}  // namespace calrun::shim
