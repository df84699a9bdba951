#include <algorithm>

#include "daemon/opencl/extensions.h"
#include "daemon/opencl/marshallers.h"
#include "protocol/opencl/device_facts.h"

namespace calrun::worker::opencl {

SharedDevice& Client::shared_device(cl_device_id device) {
  while (device != nullptr && !driver_state.is_root(device))
    device = info<cl_device_id>(driver().clGetDeviceInfo, device, CL_DEVICE_PARENT_DEVICE);
  return tenant.registry.enrol(device, [&] { return facts_of(driver().clGetDeviceInfo, device); });
}

SharedDevice& Client::shared_device(cl_context context) {
  return shared_device(info_array<cl_device_id>(driver().clGetContextInfo, context, CL_CONTEXT_DEVICES).at(0));
}

std::string Client::describe_driver() {
  std::string description;
  for (const DriverState::Platform& platform : driver_state.all()) {
    for (cl_device_id device : platform.devices) {
      for (const cl_device_info query : {CL_DEVICE_NAME, CL_DEVICE_VERSION, CL_DRIVER_VERSION})
        description += info_string(driver().clGetDeviceInfo, device, query) + "\n";
    }
  }
  return description;
}

int32_t handlers::Enumerate(Client& client, Request& request) {
  client.report_missing_drivers();
  std::vector<SharedDevice*> all;
  for (const DriverState::Platform& platform : client.driver_state.all()) {
    for (cl_device_id device : platform.devices) all.push_back(&client.shared_device(device));
  }
  const std::vector<SharedDevice*> given = client.tenant.admit(all);
  request.out.put(client.tenant.total_within_limit(UINT64_MAX));
  uint32_t named = 0;
  for (DriverState::Platform platform : client.driver_state.all()) {
    const size_t hidden = std::erase_if(platform.devices, [&](cl_device_id device) {
      return std::find(given.begin(), given.end(), &client.shared_device(device)) == given.end();
    });
    // Programs take the first platform.
    if (hidden != 0 && platform.devices.empty()) continue;
    client.bind(ObjectId{++named, 1}, Owned(platform.id));
    for (cl_device_id device : platform.devices)
      client.bind(ObjectId{++named, 1}, Owned<cl_device_id>::retained(device));
    request.out.put(platform.devices.size());
  }
  return CL_SUCCESS;
}

int32_t handlers::GetDevices(Client& client, Request& request) {
  Call call(client, request);
  auto* platform = call.get_optional_handle<cl_platform_id>();
  const auto type = call.get_value<cl_device_type>();
  const auto seen_of = [&](cl_platform_id where, cl_device_type kind) {
    std::vector<cl_device_id> devices = devices_of(driver(), where, kind);
    const bool any_hidden = std::erase_if(devices, [&](cl_device_id device) { return !client.sees(device); }) != 0;
    return std::pair(devices, any_hidden);
  };
  // The loader's default platform, and a platform's default device, may be hidden from this client.
  const auto* first = client.find<cl_platform_id>(ObjectId{1, 1});
  if (platform == nullptr && first != nullptr && seen_of(nullptr, CL_DEVICE_TYPE_ALL).second)
    platform = first->handle();
  auto [devices, any_hidden] = seen_of(platform, type);
  if (devices.empty() && any_hidden && type == CL_DEVICE_TYPE_DEFAULT) {
    devices = seen_of(platform, CL_DEVICE_TYPE_ALL).first;
    devices.resize(std::min<size_t>(devices.size(), 1));
  }
  for (cl_device_id device : devices) request.out.put(client.id_of(device));
  return CL_SUCCESS;
}

int32_t handlers::GetLoaderInfo(Client& /*client*/, Request& request) {
  using Function = cl_int (*)(cl_uint, size_t, void*, size_t*);
  const auto query = reinterpret_cast<Function>(driver().clGetExtensionFunctionAddress("clGetICDLoaderInfoOCLICD"));
  require(query != nullptr, kNotSupported);
  request.out.put_array(info_array<std::byte>(query, request.in.get<cl_uint>()));
  return CL_SUCCESS;
}

int32_t handlers::GetDeviceNames(Client& client, Request& request) {
  auto* device = Call(client, request).get_handle<cl_device_id>();
  const auto query = request.in.get<cl_device_info>();
  if (query != kSpirvInstructionSets && query != kSpirvExtensions) throw ProtocolError("that query gives no strings");
  for (const char* name : info_array<const char*>(driver().clGetDeviceInfo, device, query)) {
    request.out.put_array(std::string_view(name));
  }
  return CL_SUCCESS;
}

int32_t handlers::FindExtensionFunction(Client& client, Request& request) {
  Call call(client, request);
  auto* platform = call.get_handle<cl_platform_id>();
  const char* name = call.get_string();
  request.out.put_array(bytes_of(form_of_extension_function(platform, name != nullptr ? name : "")));
  return CL_SUCCESS;
}

int32_t handlers::CreateSubDevices(Client& client, Request& request) {
  Call call(client, request);
  auto* parent = call.get_handle<cl_device_id>();
  auto properties = call.get_properties<cl_device_partition_property>();
  const auto ids = request.in.get_array<ObjectId>();
  auto made = ids.data() != nullptr ? Array<cl_device_id>(ids.size()) : Array<cl_device_id>();
  cl_uint count = 0;
  require_success(driver().clCreateSubDevices(parent, properties, made.count(), made, &count));
  for (size_t i = 0; i < std::min<size_t>(count, ids.size()); ++i) {
    client.driver_state.keep_for_a_while(made.values()[i]);
    client.bind(ids[i], Owned(made.values()[i]));
  }
  request.out.put(count);
  return CL_SUCCESS;
}

int32_t handlers::CreateContext(Client& client, Request& request) {
  Call call(client, request);
  const auto id = call.get_value<ObjectId>();
  auto* platform = call.get_optional_handle<cl_platform_id>();
  const auto properties = request.in.get_array<cl_context_properties>();
  if (properties.size() % 2 != 0) throw ProtocolError("a context property has no value");
  auto devices = call.get_handles<cl_device_id>();
  client.bind(id, client.driver_state.context_for(platform, {devices.values().begin(), devices.values().end()},
                                                  {properties.begin(), properties.end()}));
  return CL_SUCCESS;
}

}  // namespace calrun::worker::opencl
