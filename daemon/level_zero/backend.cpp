#include "daemon/level_zero/backend.h"

#include "daemon/level_zero/client.h"
#include "daemon/worker/simple_backend.h"
#include "protocol/settings.h"

namespace calrun::worker::level_zero {

std::unique_ptr<Backend> make_backend(WorkerCounters& counters, PrintDesk& print_desk) {
  const std::string chosen = read_settings(current_environment()).level_zero_driver;
  if (!chosen.empty()) setenv("ZE_ENABLE_ALT_DRIVERS", chosen.c_str(), 1);
  // Every client's view can be made from this one.
  if (getenv("ZE_AFFINITY_MASK") == nullptr) setenv(kHierarchy, "COMPOSITE", 1);
  return std::make_unique<SimpleBackend<Api::kLevelZero, Machine, Client, kOpNames>>(counters, print_desk);
}

int count_devices() {
  try {
    check(driver().zeInit(0));
    size_t count = 0;
    for (ze_driver_handle_t each : ask_all(ze_driver_handle_t(), driver().zeDriverGet)) {
      count += ask_all(ze_device_handle_t(), driver().zeDeviceGet, each).size();
    }
    return static_cast<int>(std::min<size_t>(count, UINT8_MAX));
  } catch (const Failure&) {
    return 0;
  }
}

}  // namespace calrun::worker::level_zero
