#include "shim/level_zero/entry.h"

#include "protocol/log.h"
#include "shim/core/first_time.h"
#include "shim/level_zero/client.h"

namespace calrun::shim::level_zero {
namespace {

constexpr const char* kWayOut = "CAL_REDIRECT_L0=1 runs this program on the bare driver";

}  // namespace

ze_result_t status_of_exception(const char* function) {
  try {
    throw;
  } catch (const Failure& failure) {
    log::debug("{} fails with error {:#x}", function, failure.status);
    return static_cast<ze_result_t>(failure.status);
  } catch (const Disconnected&) {
    return Client::has_connected() ? kDeviceLost : ZE_RESULT_ERROR_UNINITIALIZED;
  } catch (const std::exception& error) {
    log::error("{} fails: {}", function, error.what());
    return ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY;
  }
}

void refuse(const std::string& what) {
  if (is_first_time(what)) log::error("{} is refused; {}", what, kWayOut);
  throw Failure(kNotSupported);
}

void report_refusal(const char* function, const char* reason) {
  log::error("{} is refused: {}; {}", function, reason, kWayOut);
}

}  // namespace calrun::shim::level_zero

// For the fronts, which find it by name.
extern "C" __attribute__((visibility("default"))) const void* calrun_level_zero_table() {
  return &calrun::shim::level_zero::kDispatchTable;
}
