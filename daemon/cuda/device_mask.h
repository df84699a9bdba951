#pragma once

#include <string>
#include <vector>

namespace calrun::worker::cuda {

struct DeviceIdentity {
  // As nvidia-smi shows it: GPU- and the UUID.
  std::string name;
  std::string bus_id;
};

// Applies CUDA_DEVICE_ORDER and then CUDA_VISIBLE_DEVICES, each null if unset, to devices in the driver's default
// order. Returns positions in `devices`. Throws Explained with the code that cuInit gives for such a setting.
std::vector<size_t> visible_devices(const std::vector<DeviceIdentity>& devices, const char* mask, const char* order);

}  // namespace calrun::worker::cuda
