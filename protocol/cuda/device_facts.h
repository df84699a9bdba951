#pragma once

// What calrun makes of a CUDA device and its memory, on either route.

#include "protocol/cuda/descriptor.h"
#include "protocol/cuda/wire_types.h"
#include "protocol/policy/tenant.h"

namespace calrun::cuda {

// The worker must be able to ask for a kernel's parameters.
inline constexpr int kOldestSharedDriver = 12040;

// As in CUDA_VISIBLE_DEVICES, from the bytes of a UUID.
std::string name_of_gpu(std::string_view uuid);
inline std::string_view bytes_in(const CUuuid& uuid) { return {static_cast<const char*>(uuid.bytes), sizeof uuid}; }

constexpr const char* name_of_compute_mode(int mode) {
  return mode == CU_COMPUTEMODE_EXCLUSIVE_PROCESS ? "exclusive-process"
         : mode == CU_COMPUTEMODE_PROHIBITED      ? "prohibited"
                                                  : "default";
}

// `driver` has a member for each function. Throws its failure.
template <class Driver>
policy::DeviceFacts facts_of(const Driver& driver, CUdevice device) {
  std::array<char, 128> name{};
  std::array<char, 32> bus_id{};
  check(driver.cuDeviceGetName(name.data(), name.size() - 1, device));
  // Not every device is on a bus.
  driver.cuDeviceGetPCIBusId(bus_id.data(), bus_id.size() - 1, device);
  // Only the newer call tells MIG instances apart, and drivers before 11.4 lack it.
  const CUuuid uuid = ask(driver.cuDeviceGetUuid_v2 ? driver.cuDeviceGetUuid_v2 : driver.cuDeviceGetUuid, device);
  return {name.data(),
          policy::DeviceFacts::kGpu,
          ask(driver.cuDeviceTotalMem_v2, device),
          std::string(bytes_in(uuid)),
          bus_id.data(),
          name_of_compute_mode(ask(driver.cuDeviceGetAttribute, CU_DEVICE_ATTRIBUTE_COMPUTE_MODE, device))};
}

// How calrun-probe tells a direct client of a device. The free memory is as DeviceFacts asks for it.
void put_device_report(Writer& writer, const policy::DeviceFacts& facts, std::optional<uint64_t> free_memory);
std::pair<policy::DeviceFacts, std::optional<uint64_t>> get_device_report(Reader& reader);

// Applies the value of kMpsLimitVariable, such as "0=1G,GPU-1f2e=512M", to the devices that the client's mask shows.
// Throws Error if it is not valid.
void apply_mps_limits(policy::Tenant& tenant, const std::vector<policy::SharedDevice*>& devices,
                      std::string_view limits);

// Without the driver's padding. A compressed or video format counts as one byte for each channel.
size_t bytes_of_array(const CUDA_ARRAY3D_DESCRIPTOR& array, bool has_levels = false);
inline size_t bytes_of_array(const CUDA_ARRAY_DESCRIPTOR& array) {
  return bytes_of_array({array.Width, array.Height, 0, array.Format, array.NumChannels, 0});
}

}  // namespace calrun::cuda
