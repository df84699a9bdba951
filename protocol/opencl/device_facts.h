#pragma once

// What calrun makes of an OpenCL device, on either route.

#include "protocol/base/log.h"
#include "protocol/opencl/info_readers.h"
#include "protocol/policy/device_registry.h"

namespace calrun::opencl {

inline policy::DeviceFacts facts_of(decltype(&clGetDeviceInfo) query, cl_device_id device) {
  using policy::DeviceFacts;
  const auto type = info<cl_device_type>(query, device, CL_DEVICE_TYPE);
  DeviceFacts facts{info_string(query, device, CL_DEVICE_NAME),
                    (type & CL_DEVICE_TYPE_GPU) != 0   ? DeviceFacts::kGpu
                    : (type & CL_DEVICE_TYPE_CPU) != 0 ? DeviceFacts::kCpu
                                                       : DeviceFacts::kOther,
                    info<cl_ulong>(query, device, CL_DEVICE_GLOBAL_MEM_SIZE)};
  const std::string extensions = info_string(query, device, CL_DEVICE_EXTENSIONS);
  const auto tells = [&](const char* extension, cl_device_info name, auto& value) {
    return extensions.find(extension) != std::string::npos &&
           query(device, name, sizeof value, &value, nullptr) == CL_SUCCESS;
  };
  if (std::array<char, CL_UUID_SIZE_KHR> uuid{}; tells("cl_khr_device_uuid", CL_DEVICE_UUID_KHR, uuid))
    facts.uuid.assign(uuid.begin(), uuid.end());
  if (cl_device_pci_bus_info_khr bus{}; tells("cl_khr_pci_bus_info", CL_DEVICE_PCI_BUS_INFO_KHR, bus))
    facts.bus_id = text("{:04x}:{:02x}:{:02x}.{:x}", bus.pci_domain, bus.pci_bus, bus.pci_device, bus.pci_function);
  return facts;
}

// None if there is none of that type. Throws any other failure. `driver` has a member for each function.
template <class Driver>
std::vector<cl_device_id> devices_of(const Driver& driver, cl_platform_id platform, cl_device_type type) {
  cl_uint count = 0;
  const cl_int status = driver.clGetDeviceIDs(platform, type, 0, nullptr, &count);
  if (status == CL_DEVICE_NOT_FOUND) return {};
  require_success(status);
  std::vector<cl_device_id> devices(count);
  if (count != 0) require_success(driver.clGetDeviceIDs(platform, type, count, devices.data(), nullptr));
  return devices;
}

template <class Driver>
std::vector<cl_device_id> all_devices_of(const Driver& driver, cl_platform_id platform) {
  std::vector<cl_device_id> devices;
  // By the specification, "all" leaves the custom devices out.
  for (const cl_device_type type : {cl_device_type{CL_DEVICE_TYPE_ALL}, cl_device_type{CL_DEVICE_TYPE_CUSTOM}}) {
    try {
      for (cl_device_id device : devices_of(driver, platform, type)) {
        if (std::find(devices.begin(), devices.end(), device) == devices.end()) devices.push_back(device);
      }
    } catch (const Failure& failure) {
      log::debug("a platform lists no devices of type {:#x}: error {}", type, failure.status);
    }
  }
  return devices;
}

}  // namespace calrun::opencl
