// The platforms and devices that a direct client's policy gives it, and its contexts.

#include "shim/opencl/direct/process.h"

#include "shim/opencl/direct/hooks.h"

namespace calrun::shim::opencl {
namespace {

template <class Handle>
cl_int give_list(const std::vector<Handle>& all, cl_uint room, Handle* handles, cl_uint* count, cl_int if_empty) {
  require((room != 0 || handles == nullptr) && (handles != nullptr || count != nullptr), CL_INVALID_VALUE);
  if (count != nullptr) *count = all.size();
  if (handles != nullptr) std::copy_n(all.begin(), std::min<size_t>(room, all.size()), handles);
  return all.empty() ? if_empty : CL_SUCCESS;
}

// The loader's default platform, and a platform's default device, may be hidden.
std::vector<cl_device_id> visible_devices(const DirectProcess& process, cl_platform_id platform, cl_device_type type) {
  require(!process.platforms.empty(), CL_DEVICE_NOT_FOUND);
  std::vector<cl_device_id> devices =
      calrun::opencl::devices_of(vendor, platform != nullptr ? platform : process.platforms.front(), type);
  std::erase_if(devices, [&](cl_device_id device) { return process.hidden_devices.contains(device); });
  if (devices.empty() && type == CL_DEVICE_TYPE_DEFAULT) {
    devices = visible_devices(process, platform, CL_DEVICE_TYPE_ALL);
    devices.resize(std::min<size_t>(devices.size(), 1));
  }
  return devices;
}

}  // namespace

DirectProcess::DirectProcess() : DirectClient(router()) {
  // A buffer goes when the driver's threads are through with it.
  tenant.frees_late = true;
  cl_uint count = 0;
  vendor.clGetPlatformIDs(0, nullptr, &count);
  platforms.resize(count);
  if (count != 0) require_success(vendor.clGetPlatformIDs(count, platforms.data(), nullptr));
  std::vector<SharedDevice*> all;
  std::map<cl_platform_id, std::vector<cl_device_id>> devices;
  for (cl_platform_id platform : platforms) {
    for (cl_device_id each : devices[platform] = all_devices_of(vendor, platform))
      all.push_back(roots_[each] = &registry.enrol(each, [&] { return facts_of(vendor.clGetDeviceInfo, each); }));
  }
  try {
    const std::vector<SharedDevice*> given = admit([&] { return all; });
    for (const auto& [handle, root] : roots_) {
      if (std::find(given.begin(), given.end(), root) == given.end()) hidden_devices.insert(handle);
    }
  } catch (const Disconnected&) {
    return;
  }
  // Programs take the first platform.
  std::erase_if(platforms, [&](cl_platform_id platform) {
    const std::vector<cl_device_id>& its = devices[platform];
    return !its.empty() &&
           std::all_of(its.begin(), its.end(), [&](auto* each) { return hidden_devices.contains(each); });
  });
  is_admitted_ = true;
}

SharedDevice& DirectProcess::device(cl_device_id handle) {
  while (!roots_.contains(handle)) handle = info<cl_device_id>(vendor.clGetDeviceInfo, handle, CL_DEVICE_PARENT_DEVICE);
  return *roots_.at(handle);
}

SharedDevice& DirectProcess::device(cl_context context) {
  return device(info_array<cl_device_id>(vendor.clGetContextInfo, context, CL_CONTEXT_DEVICES).at(0));
}

cl_int hook::list_platforms(Call call, cl_uint room, cl_platform_id* platforms, cl_uint* count) {
  try {
    const DirectProcess& process = DirectProcess::get();
    if (process.hidden_devices.empty()) return call();
    return give_list(process.platforms, room, platforms, count, CL_PLATFORM_NOT_FOUND_KHR);
  } catch (const Disconnected&) {
    return give_list<cl_platform_id>({}, room, platforms, count, CL_PLATFORM_NOT_FOUND_KHR);
  }
}

cl_int hook::list_devices(Call call, cl_platform_id platform, cl_device_type type, cl_uint room, cl_device_id* devices,
                          cl_uint* count) {
  const DirectProcess& process = DirectProcess::get();
  if (process.hidden_devices.empty()) return call();
  return give_list(visible_devices(process, platform, type), room, devices, count, CL_DEVICE_NOT_FOUND);
}

cl_int hook::describe_device(Call call, cl_device_info name, void* value) {
  const cl_int status = call();
  if (status == CL_SUCCESS && value != nullptr &&
      (name == CL_DEVICE_GLOBAL_MEM_SIZE || name == CL_DEVICE_MAX_MEM_ALLOC_SIZE)) {
    auto& bytes = *static_cast<cl_ulong*>(value);
    bytes = DirectProcess::get().tenant.total_within_limit(bytes);
  }
  return status;
}

cl_context hook::create_context(VendorCall<cl_context> call) {
  DirectProcess& process = DirectProcess::get();
  cl_context context = call();
  if (context == nullptr) return nullptr;
  process.record.contexts_created.add_from_any_thread();
  for (cl_device_id device : info_array<cl_device_id>(vendor.clGetContextInfo, context, CL_CONTEXT_DEVICES))
    process.tenant.use(process.device(device));
  return context;
}

cl_context hook::create_context(VendorCall<cl_context> call, const cl_context_properties* properties,
                                cl_device_type type, void (*notify)(const char*, const void*, size_t, void*),
                                void* user_data, cl_int* status) {
  const DirectProcess& process = DirectProcess::get();
  if (process.hidden_devices.empty()) return create_context(call);
  cl_platform_id platform = nullptr;
  for (const cl_context_properties* each = properties; each != nullptr && *each != 0; each += 2) {
    if (*each == CL_CONTEXT_PLATFORM) platform = reinterpret_cast<cl_platform_id>(each[1]);
  }
  const std::vector<cl_device_id> devices = visible_devices(process, platform, type);
  require(!devices.empty(), CL_DEVICE_NOT_FOUND);
  return create_context(
      [&] { return vendor.clCreateContext(properties, devices.size(), devices.data(), notify, user_data, status); });
}

}  // namespace calrun::shim::opencl
