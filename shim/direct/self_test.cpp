#include "shim/direct/self_test.h"

#include "protocol/log.h"
#include "protocol/self_test.h"
#include "shim/core/connection.h"

namespace calrun::shim {
namespace {

std::string ask_for_self_test(Api api, const std::string& identity, const Settings& settings,
                              const Environment& environment, Environment variables) {
  for (const char* name : {"CAL_GROUP", "CAL_DRIVER_ENV", "CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER",
                           "ZE_AFFINITY_MASK", "ZE_FLAT_DEVICE_HIERARCHY", "ZE_ENABLE_PCI_ID_DEVICE_ORDER"}) {
    if (environment.contains(name)) variables[name] = environment.at(name);
  }
  if (settings.use_gpu == UseGpu::kNo) variables["CAL_USE_GPU"] = "no";
  Writer request;
  request.put_array(identity);
  request.put(api);
  put_variables(request, variables);
  Descriptor socket;
  return request_of_service(socket, settings, environment, MessageKind::kSelfTest, request.bytes()).text();
}

}  // namespace

std::optional<Sign> sign_in_self_test(Api api) {
  Connection& connection = Connection::get(api);
  Reply reply = connection.call(Api::kCore, static_cast<uint16_t>(CoreOp::kDescribeDriver), bytes_of(uint64_t{0}));
  const std::string description(reply.status == 0 ? reply.payload.get_text() : "");
  if (description.empty()) return std::nullopt;
  const Environment environment = current_environment();
  const Environment variables = driver_settings(environment, connection.settings().driver_variables, api);
  const std::string identity = identity_of_driver(description, variables);
  std::optional<std::string> failure = recall_self_test(identity);
  try {
    if (!failure) failure = ask_for_self_test(api, identity, connection.settings(), environment, variables);
  } catch (const Error& error) {
    log::info("the driver is shared untested: {}", error.what());
    return std::nullopt;
  }
  if (failure->empty() && connection.channel().is_lost()) failure = "its start: the worker has died";
  if (failure->empty()) return std::nullopt;
  return Sign{text("the driver has failed calrun's self-test, at {}", *failure)};
}

}  // namespace calrun::shim
