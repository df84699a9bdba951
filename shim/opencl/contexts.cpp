// Each client sees contexts of its own. In the worker, those on the same devices are one.

#include "protocol/base/log.h"
#include "shim/opencl/capabilities.h"
#include "shim/opencl/devices.h"
#include "shim/opencl/marshallers.h"

namespace calrun::shim::opencl {
namespace {

using Notify = void(CL_CALLBACK*)(const char*, const void*, size_t, void*);

struct ContextProperties {
  explicit ContextProperties(const cl_context_properties* properties) {
    if (properties == nullptr) return;
    given.assign(properties, properties + length_of(properties) + 1);
    for (size_t i = 0; given[i] != 0; i += 2) {
      if (given[i] == CL_CONTEXT_PLATFORM) {
        require(platform == nullptr, CL_INVALID_PROPERTY);
        platform = &check(reinterpret_cast<cl_platform_id>(given[i + 1]));
      } else if (given[i] == CL_CONTEXT_INTEROP_USER_SYNC || given[i] == CL_CONTEXT_MEMORY_INITIALIZE_KHR) {
        plain.insert(plain.end(), {given[i], given[i + 1]});
      } else {
        // The others that drivers know are pointers into this process: displays, GL contexts, callbacks.
        log::warning("context property {:#x} is refused: it cannot be forwarded", given[i]);
        throw Failure(CL_INVALID_PROPERTY);
      }
    }
  }

  std::vector<cl_context_properties> given;
  cl_platform_id platform = nullptr;
  std::vector<cl_context_properties> plain;
};

cl_context create_context(const ContextProperties& properties, std::span<const cl_device_id> devices) {
  std::vector<cl_device_id> distinct;
  for (cl_device_id device : devices) {
    if (std::find(distinct.begin(), distinct.end(), device) == distinct.end()) distinct.push_back(device);
  }
  Create<cl_context> call(Op::kCreateContext);
  call.put_optional_handle(properties.platform);
  call.out().put_array(properties.plain);
  call.put_handles(distinct.data(), distinct.size());
  call.send();
  auto context = adopt(call.result());
  context->devices.assign(distinct.begin(), distinct.end());
  context->properties = properties.given;
  const auto is_unified = [](cl_device_id device) {
    // OpenCL 2.0 has deprecated the query.
    try {
      return info<cl_bool>(forward::clGetDeviceInfo, device, CL_DEVICE_HOST_UNIFIED_MEMORY) != CL_FALSE;
    } catch (const Failure&) {
      return false;
    }
  };
  context->is_discrete = std::ranges::none_of(distinct, is_unified);
  context->is_on_host = std::ranges::all_of(distinct, is_unified) && std::ranges::all_of(distinct, is_cpu);
  context->largest_constant = SIZE_MAX;
  for (cl_device_id device : distinct) {
    const auto most = info<cl_ulong>(forward::clGetDeviceInfo, device, CL_DEVICE_MAX_CONSTANT_BUFFER_SIZE);
    context->largest_constant = std::min<size_t>(context->largest_constant, most);
  }
  return context.detach();
}

}  // namespace

cl_context manual::clCreateContext(const cl_context_properties* properties, cl_uint num_devices,
                                   const cl_device_id* devices, Notify pfn_notify, void* user_data,
                                   cl_int* /*errcode_ret*/) {
  const ContextProperties parsed(properties);
  require(devices != nullptr && num_devices != 0 && (pfn_notify != nullptr || user_data == nullptr), CL_INVALID_VALUE);
  return create_context(parsed, {devices, num_devices});
}

cl_context manual::clCreateContextFromType(const cl_context_properties* properties, cl_device_type device_type,
                                           Notify pfn_notify, void* user_data, cl_int* /*errcode_ret*/) {
  require(!Client::get().platforms().empty(), CL_INVALID_PLATFORM);
  const ContextProperties parsed(properties);
  require(pfn_notify != nullptr || user_data == nullptr, CL_INVALID_VALUE);
  return create_context(parsed, devices_of(parsed.platform, device_type));
}

cl_int manual::clGetContextInfo(cl_context context, cl_context_info param_name, size_t param_value_size,
                                void* param_value, size_t* param_value_size_ret) {
  const InfoTarget target{param_value_size, param_value, param_value_size_ret};
  check(context);
  switch (param_name) {
    case CL_CONTEXT_REFERENCE_COUNT:
      return target.give(context->references.load());
    case CL_CONTEXT_DEVICES:
      return target.give(context->device_handles());
    case CL_CONTEXT_PROPERTIES:
      return target.give(context->properties);
    default:
      return target.forward_to(forward::clGetContextInfo, context, param_name);
  }
}

cl_int manual::clSetContextDestructorCallback(cl_context context, void(CL_CALLBACK* pfn_notify)(cl_context, void*),
                                              void* user_data) {
  check(context).destructors.add(pfn_notify, user_data);
  return CL_SUCCESS;
}

}  // namespace calrun::shim::opencl
