#include "shim/level_zero/entry.h"

#include "protocol/log.h"
#include "shim/core/first_time.h"
#include "shim/level_zero/client.h"

namespace calrun::shim::level_zero {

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
  if (is_first_time(what)) log::error("{} is refused; {}", what, kOtherRoute);
  throw Failure(kNotSupported);
}

void report_refusal(const char* function, const char* reason) {
  log::error("{} is refused: {}; {}", function, reason, kOtherRoute);
}

}  // namespace calrun::shim::level_zero
