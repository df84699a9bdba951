// Platforms and devices.

#include "shim/opencl/devices.h"

#include "shim/opencl/capabilities.h"
#include "shim/opencl/command_buffers.h"
#include "shim/opencl/entry.h"
#include "shim/opencl/marshallers.h"

namespace calrun::shim::opencl {
namespace {

template <class Handle>
void give_list(const std::vector<Handle>& all, cl_uint room, Handle* list, cl_uint* count) {
  if (count != nullptr) *count = static_cast<cl_uint>(all.size());
  if (list != nullptr) std::copy_n(all.begin(), std::min<size_t>(room, all.size()), list);
}

void check_list_target(cl_uint room, const void* list, const cl_uint* count) {
  require(list != nullptr ? room != 0 : count != nullptr, CL_INVALID_VALUE);
}

// Answers from the worker's loader, which is the one that chose the drivers.
cl_int CL_API_CALL get_loader_info(cl_uint query, size_t room, void* value, size_t* size_ret) {
  return guard<cl_int>("clGetICDLoaderInfoOCLICD", nullptr, [&] {
    return InfoTarget{room, value, size_ret}.give_bytes(
        Client::get().call(Op::kGetLoaderInfo, query).payload.get_array());
  });
}

// The driver still decides whether the device knows the query at all, and how long the answer is.
std::vector<std::byte> withheld(cl_device_id device, cl_device_info query) {
  return std::vector<std::byte>(info_array<std::byte>(forward::clGetDeviceInfo, device, query).size());
}

Devices roots_of(cl_platform_id platform) {
  Devices devices = Client::get().root_devices();
  std::erase_if(devices, [&](cl_device_id device) { return platform != nullptr && device->platform != platform; });
  return devices;
}

// The answer is an array of pointers, so the strings must be here, and stay.
std::vector<const char*> name_list(_cl_device_id& device, cl_device_info query) {
  Reply reply = device.owner->call(Op::kGetDeviceNames, device.id, query);
  const std::lock_guard lock(device.mutex);
  std::vector<const char*> names;
  while (!reply.payload.empty()) names.push_back(device.names.emplace(reply.payload.get_text()).first->c_str());
  return names;
}

}  // namespace

std::vector<cl_device_id> devices_of(cl_platform_id platform, cl_device_type type) {
  const auto ask = [&] {
    Call call(Op::kGetDevices);
    call.put_optional_handle(platform);
    call.put_value(type);
    call.send();
    return copy_of(call.reply().rest());
  };
  const std::vector<std::byte> unkept = platform == nullptr ? ask() : std::vector<std::byte>();
  Reader ids(platform == nullptr
                 ? unkept
                 : check(platform).answers.to(ValidationKey().add(static_cast<uint64_t>(Op::kGetDevices), type), ask));
  std::vector<cl_device_id> devices;
  while (!ids.empty()) devices.push_back(Client::get().root_device(ids.get<ObjectId>()));
  require(!devices.empty(), CL_DEVICE_NOT_FOUND);
  return devices;
}

cl_int manual::clGetPlatformIDs(cl_uint num_entries, cl_platform_id* platforms, cl_uint* num_platforms) {
  check_list_target(num_entries, platforms, num_platforms);
  std::vector<cl_platform_id> all;
  try {
    all = Client::get().platforms();
  } catch (const Disconnected&) {
    // To a program, no service is the same as no driver.
  }
  give_list(all, num_entries, platforms, num_platforms);
  return all.empty() ? CL_PLATFORM_NOT_FOUND_KHR : CL_SUCCESS;
}

cl_int manual::clGetPlatformInfo(cl_platform_id platform, cl_platform_info param_name, size_t param_value_size,
                                 void* param_value, size_t* param_value_size_ret) {
  const InfoTarget target{param_value_size, param_value, param_value_size_ret};
  const auto query = forward::clGetPlatformInfo;
  if (param_name == CL_PLATFORM_EXTENSIONS)
    return target.give(forwarded_extensions(info_string(query, platform, param_name), roots_of(platform)));
  if (param_name == CL_PLATFORM_EXTENSIONS_WITH_VERSION) {
    return target.give(
        forwarded_extensions(info_array<cl_name_version>(query, platform, param_name), roots_of(platform)));
  }
  if (param_name == CL_PLATFORM_NAME && Client::get().connection.settings().custom_platform_name) {
    return target.give(info_string(query, platform, param_name) + " (aggregated by calrun)");
  }
  return target.forward_to(query, platform, param_name);
}

cl_int manual::clGetDeviceIDs(cl_platform_id platform, cl_device_type device_type, cl_uint num_entries,
                              cl_device_id* devices, cl_uint* num_devices) {
  if (platform != nullptr) check(platform);
  check_list_target(num_entries, devices, num_devices);
  if (num_devices != nullptr) *num_devices = 0;
  give_list(devices_of(platform, device_type), num_entries, devices, num_devices);
  return CL_SUCCESS;
}

cl_int manual::clGetDeviceInfo(cl_device_id device, cl_device_info param_name, size_t param_value_size,
                               void* param_value, size_t* param_value_size_ret) {
  const InfoTarget target{param_value_size, param_value, param_value_size_ret};
  const auto query = forward::clGetDeviceInfo;
  check(device);
  switch (param_name) {
    case CL_DEVICE_PLATFORM:
      return target.give(device->platform);
    case CL_DEVICE_PARENT_DEVICE:
    case CL_DEVICE_PARENT_DEVICE_EXT:
      info<cl_device_id>(query, device, param_name);
      return target.give(device->parent.get());
    case CL_DEVICE_GLOBAL_MEM_SIZE:
    case CL_DEVICE_MAX_MEM_ALLOC_SIZE:
      return target.give(std::min(info<cl_ulong>(query, device, param_name), device->owner->memory_limit()));
    case CL_DEVICE_REFERENCE_COUNT:
      return target.give(device->is_permanent ? 1 : device->references.load());
    case CL_DEVICE_EXTENSIONS:
      return target.give_bytes(device->answers.to(ValidationKey().add(param_name), [&] {
        const std::string list = forwarded_extensions(info_string(query, device, param_name), {device});
        return copy_of(std::as_bytes(std::span(list.c_str(), list.size() + 1)));
      }));
    case CL_DEVICE_EXTENSIONS_WITH_VERSION:
      return target.give(forwarded_extensions(info_array<cl_name_version>(query, device, param_name), {device}));
    case kSpirvInstructionSets:
    case kSpirvExtensions:
      return target.give(name_list(*device, param_name));
    case CL_DEVICE_SVM_CAPABILITIES:
      return target.give(svm_of(device));
    case CL_DEVICE_HOST_MEM_CAPABILITIES_INTEL:
    case CL_DEVICE_DEVICE_MEM_CAPABILITIES_INTEL:
    case CL_DEVICE_SINGLE_DEVICE_SHARED_MEM_CAPABILITIES_INTEL:
    case CL_DEVICE_CROSS_DEVICE_SHARED_MEM_CAPABILITIES_INTEL:
      return target.give(usm_of(device, param_name));
    case CL_DEVICE_SHARED_SYSTEM_MEM_CAPABILITIES_INTEL:
    case CL_DEVICE_DEVICE_ENQUEUE_CAPABILITIES:
    case CL_DEVICE_QUEUE_ON_DEVICE_PROPERTIES:
    case CL_DEVICE_MAX_ON_DEVICE_QUEUES:
    case CL_DEVICE_MAX_ON_DEVICE_EVENTS:
    case CL_DEVICE_QUEUE_ON_DEVICE_MAX_SIZE:
    case CL_DEVICE_QUEUE_ON_DEVICE_PREFERRED_SIZE:
      return target.give(withheld(device, param_name));
    default:
      return target.forward_to(query, device, param_name);
  }
}

cl_int manual::clCreateSubDevices(cl_device_id in_device, const cl_device_partition_property* properties,
                                  cl_uint num_devices, cl_device_id* out_devices, cl_uint* num_devices_ret) {
  Call call(Op::kCreateSubDevices);
  call.put_handle(in_device);
  // The first zero ends every scheme that is advertised, and the worker adds the terminators.
  call.out().put_array(properties, length_of(properties, 1));
  for (cl_device_id device : call.send_to_create(out_devices, num_devices, num_devices_ret)) {
    device->platform = in_device->platform;
    device->parent = in_device;
  }
  return CL_SUCCESS;
}

// Only a hint, and the loader passes it to no driver.
cl_int manual::clUnloadCompiler() { return CL_SUCCESS; }

void* manual::clGetExtensionFunctionAddress(const char* func_name) {
  const std::string_view name = func_name == nullptr ? "" : func_name;
  if (name == kDriversEntry) return reinterpret_cast<void*>(kDispatchTable.clGetPlatformIDs);
  if (name == "clGetKernelSubGroupInfoKHR") return reinterpret_cast<void*>(kDispatchTable.clGetKernelSubGroupInfoKHR);
  if (name == "clGetICDLoaderInfoOCLICD") return reinterpret_cast<void*>(get_loader_info);
  void* function = extension_function(name);
  if (function == nullptr) log::debug("extension function {} is not offered", name);
  if (function == nullptr || !name.starts_with("clCommand")) return function;
  // Its parameters depend on the driver.
  for (cl_platform_id platform : Client::get().platforms()) {
    if (void* found = manual::clGetExtensionFunctionAddressForPlatform(platform, func_name)) return found;
  }
  return nullptr;
}

void* manual::clGetExtensionFunctionAddressForPlatform(cl_platform_id platform, const char* func_name) {
  if (platform != nullptr) check(platform);
  // Programs take a function's presence for the extension's.
  void* function = platform != nullptr && func_name != nullptr ? extension_function(func_name) : nullptr;
  if (function == nullptr) return manual::clGetExtensionFunctionAddress(func_name);
  const ExtensionForm form = form_of(platform, func_name);
  return form == ExtensionForm::kAbsent       ? nullptr
         : form == ExtensionForm::kAsDeclared ? function
                                              : command_without_properties(func_name);
}

}  // namespace calrun::shim::opencl
