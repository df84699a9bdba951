#include "shim/level_zero/entry.h"

#include "protocol/base/log.h"
#include "shim/core/first_time.h"
#include "shim/level_zero/client.h"

namespace calrun::shim::level_zero {

ze_result_t status_of_exception(const char* function) {
  return static_cast<ze_result_t>(shim::status_of_exception(function, kCodes, Client::if_connected() != nullptr));
}

}  // namespace calrun::shim::level_zero
