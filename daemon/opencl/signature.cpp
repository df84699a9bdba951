// Tells a kernel's arguments apart: which are handles to translate, and which are bytes to pass on.

#include "daemon/opencl/resources.h"

namespace calrun::worker::opencl {
namespace {

bool is_plain_type(std::string_view name) {
  name = name.substr(0, name.find_last_not_of("0123456789") + 1);
  if (name.starts_with('u') && !name.starts_with("un")) name.remove_prefix(1);
  constexpr auto kScalars =
      std::to_array<std::string_view>({"char", "short", "int", "long", "half", "float", "double"});
  return name.starts_with("struct ") || name.starts_with("union ") || name.starts_with("unsigned ") ||
         std::count(kScalars.begin(), kScalars.end(), name) != 0;
}

// Empty for a typedef, which may be of a sampler. Throws where the driver has no argument information.
std::optional<ArgumentKind> declared_kind(cl_kernel kernel, cl_uint index) {
  const auto query = driver().clGetKernelArgInfo;
  switch (info<cl_kernel_arg_address_qualifier>(query, kernel, index, CL_KERNEL_ARG_ADDRESS_QUALIFIER)) {
    case CL_KERNEL_ARG_ADDRESS_LOCAL:
      return ArgumentKind::kLocal;
    case CL_KERNEL_ARG_ADDRESS_GLOBAL:
    case CL_KERNEL_ARG_ADDRESS_CONSTANT:
      // Only images and pipes have an access qualifier.
      return info<cl_kernel_arg_access_qualifier>(query, kernel, index, CL_KERNEL_ARG_ACCESS_QUALIFIER) ==
                     CL_KERNEL_ARG_ACCESS_NONE
                 ? ArgumentKind::kBuffer
                 : ArgumentKind::kImage;
    default:
      break;
  }
  const std::string type = info_string(query, kernel, index, CL_KERNEL_ARG_TYPE_NAME);
  if (type == "sampler_t") return ArgumentKind::kSampler;
  if (type == "queue_t") return ArgumentKind::kDeviceQueue;
  if (type.starts_with("image") && type.ends_with("_t") &&
      info<cl_kernel_arg_access_qualifier>(query, kernel, index, CL_KERNEL_ARG_ACCESS_QUALIFIER) !=
          CL_KERNEL_ARG_ACCESS_NONE) {
    return ArgumentKind::kImage;
  }
  return is_plain_type(type) ? std::optional(ArgumentKind::kValue) : std::nullopt;
}

// The specification fixes which of these values each kind accepts, and how it rejects the others.
ArgumentKind probed_private_kind(cl_kernel scratch, cl_uint index) {
  const void* null_handle = nullptr;
  switch (driver().clSetKernelArg(scratch, index, sizeof null_handle, &null_handle)) {
    case CL_SUCCESS:
      return ArgumentKind::kOpaque;
    case CL_INVALID_MEM_OBJECT:
    case CL_INVALID_ARG_VALUE:
      return ArgumentKind::kImage;
    case CL_INVALID_SAMPLER:
      return ArgumentKind::kSampler;
    case CL_INVALID_DEVICE_QUEUE:
      return ArgumentKind::kDeviceQueue;
    default:
      return ArgumentKind::kValue;
  }
}

ArgumentKind probed_kind(cl_kernel scratch, cl_uint index) {
  const auto set = [&](size_t size, const void* value) { return driver().clSetKernelArg(scratch, index, size, value); };
  if (set(sizeof(cl_mem), nullptr) == CL_SUCCESS) {
    return set(2 * sizeof(cl_mem), nullptr) == CL_SUCCESS && set(0, nullptr) != CL_SUCCESS ? ArgumentKind::kLocal
                                                                                           : ArgumentKind::kBuffer;
  }
  return probed_private_kind(scratch, index);
}

// Probing the client's own kernel would leave arguments set that the client never set.
Owned<cl_kernel> scratch_copy_of(cl_kernel kernel) {
  const std::string name = info_string(driver().clGetKernelInfo, kernel, CL_KERNEL_FUNCTION_NAME);
  auto* program = info<cl_program>(driver().clGetKernelInfo, kernel, CL_KERNEL_PROGRAM);
  cl_int status = CL_SUCCESS;
  Owned<cl_kernel> scratch(driver().clCreateKernel(program, name.c_str(), &status));
  require_success(status);
  return scratch;
}

}  // namespace

Held<cl_kernel>::Held(Owned<cl_kernel> kernel) : owned(std::move(kernel)) {
  const auto count = info<cl_uint>(driver().clGetKernelInfo, handle(), CL_KERNEL_NUM_ARGS);
  Owned<cl_kernel> scratch;
  const auto spare = [&] { return (scratch ? scratch : scratch = scratch_copy_of(handle())).get(); };
  for (cl_uint index = 0; index < count; ++index) {
    try {
      const std::optional<ArgumentKind> declared = declared_kind(handle(), index);
      arguments.push_back({declared ? *declared : probed_private_kind(spare(), index), {}});
    } catch (const Failure&) {
      // Drivers need not keep argument information in binaries.
      arguments.push_back({probed_kind(spare(), index), {}});
    }
  }
}

}  // namespace calrun::worker::opencl
