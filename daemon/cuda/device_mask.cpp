#include "daemon/cuda/device_mask.h"

#include <algorithm>
#include <numeric>

#include "daemon/cuda/driver.h"
#include "protocol/base/text.h"

namespace calrun::worker::cuda {
namespace {

std::vector<size_t> in_order(const std::vector<DeviceIdentity>& devices, std::string_view order) {
  std::vector<size_t> ordered(devices.size());
  std::iota(ordered.begin(), ordered.end(), 0);
  if (order == "PCI_BUS_ID") {
    std::stable_sort(ordered.begin(), ordered.end(),
                     [&](size_t a, size_t b) { return devices[a].bus_id < devices[b].bus_id; });
  } else if (!order.empty() && order != "FASTEST_FIRST") {
    throw Explained(CUDA_ERROR_INVALID_DEVICE,
                    text("CUDA_DEVICE_ORDER='{}' is not FASTEST_FIRST or PCI_BUS_ID", order));
  }
  return ordered;
}

std::optional<size_t> device_named(const std::string& entry, const std::vector<DeviceIdentity>& devices,
                                   const std::vector<size_t>& ordered) {
  if (entry.starts_with("GPU-")) {
    const auto matches = [&](size_t device) { return lower_case(devices[device].name).starts_with(lower_case(entry)); };
    if (std::count_if(ordered.begin(), ordered.end(), matches) != 1) return std::nullopt;
    return *std::find_if(ordered.begin(), ordered.end(), matches);
  }
  // Like the driver, this ignores whatever follows the digits.
  char* end = nullptr;
  const long index = std::strtol(entry.c_str(), &end, 10);
  if (end == entry.c_str() || index < 0 || static_cast<size_t>(index) >= ordered.size()) return std::nullopt;
  return ordered[index];
}

}  // namespace

std::vector<size_t> visible_devices(const std::vector<DeviceIdentity>& devices, const char* mask, const char* order) {
  std::vector<size_t> ordered = in_order(devices, order != nullptr ? order : "");
  if (mask == nullptr) return ordered;
  std::vector<size_t> visible;
  for (std::string_view rest = mask; !rest.empty();) {
    const std::string_view entry = rest.substr(0, rest.find(','));
    rest.remove_prefix(std::min(entry.size() + 1, rest.size()));
    const std::optional<size_t> device = device_named(std::string(trim(entry)), devices, ordered);
    if (!device) break;
    if (std::find(visible.begin(), visible.end(), *device) != visible.end()) {
      throw Explained(CUDA_ERROR_INVALID_DEVICE, text("CUDA_VISIBLE_DEVICES='{}' names a device twice", mask));
    }
    visible.push_back(*device);
  }
  return visible;
}

}  // namespace calrun::worker::cuda
