#pragma once

// A capability is advertised only if it works through the service.

#include <string>
#include <vector>

#include "protocol/opencl/messages.h"

namespace calrun::shim::opencl {

calrun::opencl::ExtensionForm form_of(cl_platform_id platform, const char* function);
inline bool serves(cl_platform_id platform, const char* function) {
  return form_of(platform, function) != calrun::opencl::ExtensionForm::kAbsent;
}
bool is_cpu(cl_device_id device);
bool offers_usm(cl_device_id device);
// On a GPU, that takes a driver which accepts the caller's pages for it.
bool has_host_usm(cl_device_id device);
// Otherwise the device's shared allocations are host memory.
bool migrates_shared_usm(cl_device_id device);
// The answer to one of USM's four queries for buffers.
cl_device_unified_shared_memory_capabilities_intel usm_of(cl_device_id device, cl_device_info query);
// Whether it has the core calls that those of cl_khr_il_program and cl_khr_create_command_queue became.
bool has_core_twins(cl_device_id device);

// The driver's list, without the extensions that calrun does not know, or does not forward for all of `devices`.
using Devices = std::vector<cl_device_id>;
std::string forwarded_extensions(const std::string& list, const Devices& devices);
std::vector<cl_name_version> forwarded_extensions(std::vector<cl_name_version> list, const Devices& devices);

}  // namespace calrun::shim::opencl
