#include "shim/opencl/capabilities.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "protocol/base/text.h"
#include "shim/opencl/marshallers.h"

namespace calrun::shim::opencl {
namespace {

// Extensions of the kernel language, and those that add only queries, formats or plain properties. Any other may
// bring entry points or pass handles and pointers, so it stays out until somebody has looked at it.
constexpr auto kForwarded = std::to_array<const char*>({
    // Khronos
    "cl_khr_icd",
    "cl_khr_fp16",
    "cl_khr_fp64",
    "cl_khr_*_atomics",
    "cl_khr_byte_addressable_store",
    "cl_khr_3d_image_writes",
    "cl_khr_depth_images",
    "cl_khr_srgb_image_writes",
    "cl_khr_image2d_from_buffer",
    "cl_khr_spir",
    "cl_khr_spirv_*",
    "cl_khr_subgroup*",
    "cl_khr_async_*",
    "cl_khr_extended_*",
    "cl_khr_expect_assume",
    "cl_khr_integer_dot_product",
    "cl_khr_kernel_clock",
    "cl_khr_work_group_*",
    "cl_khr_device_uuid",
    "cl_khr_pci_bus_info",
    "cl_khr_priority_hints",
    "cl_khr_throttle_hints",
    "cl_khr_initialize_memory",
    "cl_khr_select_fprounding_mode",
    "cl_ext_float_atomics",
    "cl_ext_cxx_for_opencl",
    "cl_ext_atomic_counters_*",
    "cles_khr_int64",
    // NVIDIA and AMD
    "cl_nv_compiler_options",
    "cl_nv_device_attribute_query",
    "cl_nv_pragma_unroll",
    "cl_nv_kernel_attribute",
    "cl_amd_device_attribute_query",
    "cl_amd_fp64",
    "cl_amd_media_ops*",
    "cl_amd_popcnt",
    "cl_amd_printf",
    "cl_amd_vec3",
    // Intel and Arm
    "cl_intel_subgroup*",
    "cl_intel_spirv_subgroups",
    "cl_intel_required_subgroup_size",
    "cl_intel_bfloat16_*",
    "cl_intel_device_attribute_query",
    "cl_intel_command_queue_families",
    "cl_intel_dot_accumulate",
    "cl_intel_split_work_group_barrier",
    "cl_intel_*media_block_io",
    "cl_intel_vec_len_hint",
    "cl_arm_core_id",
    "cl_arm_integer_dot_product_*",
    "cl_arm_non_uniform_work_group_size",
});

constexpr const char* kUsmExtension = "cl_intel_unified_shared_memory";

struct Conditional {
  std::string_view extension;
  bool (*is_offered)(cl_device_id device);
};

// Extensions whose entry points are forwarded.
constexpr auto kConditional = std::to_array<Conditional>({
    {kUsmExtension, offers_usm},
    {"cl_khr_il_program", has_core_twins},
    {"cl_khr_create_command_queue", has_core_twins},
    {"cl_khr_command_buffer", [](cl_device_id device) { return serves(device->platform, "clCreateCommandBufferKHR"); }},
    {"cl_khr_suggested_local_work_size",
     [](cl_device_id device) { return serves(device->platform, "clGetKernelSuggestedLocalWorkSizeKHR"); }},
    {"cl_pocl_content_size",
     [](cl_device_id device) { return serves(device->platform, "clSetContentSizeBufferPoCL"); }},
});

bool is_withheld(const std::string& extension, const Devices& devices) {
  for (const Conditional& known : kConditional) {
    if (known.extension == extension) return !std::all_of(devices.begin(), devices.end(), known.is_offered);
  }
  return std::none_of(kForwarded.begin(), kForwarded.end(),
                      [&](const char* glob) { return matches_glob(glob, extension); });
}

std::string name_in(const cl_name_version& extension) {
  const auto* name = static_cast<const char*>(extension.name);
  return {name, strnlen(name, sizeof extension.name)};
}

cl_version version_in(const std::string& description) {
  const std::vector<std::string> words = split(description, " .");
  if (words.size() < 3) return 0;
  return CL_MAKE_VERSION(parse_unsigned(words[1]).value_or(0), parse_unsigned(words[2]).value_or(0), 0);
}

}  // namespace

ExtensionForm form_of(cl_platform_id platform, const char* function) {
  ExtensionForm form{};
  Query call(Op::kFindExtensionFunction, sizeof form, &form, nullptr);
  call.put_handle(platform);
  call.put_string(function);
  call.send();
  return form;
}

bool offers_usm(cl_device_id device) { return serves(device->platform, "clHostMemAllocINTEL") && svm_of(device) != 0; }

bool has_host_usm(cl_device_id device) {
  if (shares_pages(device)) return true;
  if (const std::optional<bool> known = device->takes_host_pages) return *known;
  bool takes = true;
  try {
    const auto context = adopt(manual::clCreateContext(nullptr, 1, &device, nullptr, nullptr, nullptr));
    DeviceMemory& memory = device->owner->device_memory();
    memory.free(memory.allocate_on_host(context.get(), 1));
  } catch (const Failure& failure) {
    if (failure.status != kNotSupported) throw;
    takes = false;
  }
  device->takes_host_pages = takes;
  return takes;
}

bool migrates_shared_usm(cl_device_id device) {
  return info<cl_bool>(forward::clGetDeviceInfo, device, CL_DEVICE_HOST_UNIFIED_MEMORY) == CL_FALSE ||
         !has_host_usm(device);
}

cl_device_unified_shared_memory_capabilities_intel usm_of(cl_device_id device, cl_device_info query) {
  const auto offered =
      info<cl_device_unified_shared_memory_capabilities_intel>(forward::clGetDeviceInfo, device, query);
  if (!offers_usm(device)) return 0;
  if (shares_pages(device) || query == CL_DEVICE_DEVICE_MEM_CAPABILITIES_INTEL) return offered;
  if (query == CL_DEVICE_HOST_MEM_CAPABILITIES_INTEL) return has_host_usm(device) ? offered : 0;
  if (query == CL_DEVICE_SINGLE_DEVICE_SHARED_MEM_CAPABILITIES_INTEL && migrates_shared_usm(device))
    return offered & (CL_UNIFIED_SHARED_MEMORY_ACCESS_INTEL | CL_UNIFIED_SHARED_MEMORY_ATOMIC_ACCESS_INTEL);
  return offered & usm_of(device, CL_DEVICE_HOST_MEM_CAPABILITIES_INTEL);
}

bool is_cpu(cl_device_id device) {
  return (info<cl_device_type>(forward::clGetDeviceInfo, device, CL_DEVICE_TYPE) & CL_DEVICE_TYPE_CPU) != 0;
}

bool has_core_twins(cl_device_id device) {
  return version_in(info_string(forward::clGetDeviceInfo, device, CL_DEVICE_VERSION)) >= CL_MAKE_VERSION(2, 1, 0);
}

std::string forwarded_extensions(const std::string& list, const Devices& devices) {
  // The driver's spacing stays, so a list that loses nothing is the same to the byte.
  std::string kept = list;
  for (size_t start = kept.find_first_not_of(' '); start != std::string::npos;) {
    const size_t end = std::min(kept.find(' ', start), kept.size());
    const size_t next = kept.find_first_not_of(' ', end);
    if (!is_withheld(kept.substr(start, end - start), devices)) {
      start = next;
    } else if (next != std::string::npos) {
      kept.erase(start, next - start);
    } else {
      return std::string(trim(kept.substr(0, start)));
    }
  }
  return kept;
}

std::vector<cl_name_version> forwarded_extensions(std::vector<cl_name_version> list, const Devices& devices) {
  std::erase_if(list, [&](const cl_name_version& extension) { return is_withheld(name_in(extension), devices); });
  for (cl_name_version& extension : list) {
    // From 1.1 on, a pointer to ordinary memory is a valid argument.
    if (name_in(extension) == kUsmExtension)
      extension.version = std::min<cl_version>(extension.version, CL_MAKE_VERSION(1, 0, 0));
  }
  return list;
}

}  // namespace calrun::shim::opencl
