#include "shim/core/entry.h"

#include "protocol/base/log.h"
#include "shim/core/first_time.h"
#include "shim/core/preferences.h"

namespace calrun::shim {
namespace {

struct Refused : std::exception {};

}  // namespace

int32_t status_of_exception(const char* function, const ErrorCodes& codes, bool has_started) {
  try {
    throw;
  } catch (const Explained& failure) {
    if (is_first_time(failure.explanation)) log::error("{}", failure.explanation);
    return failure.status;
  } catch (const Failure& failure) {
    log::debug("{} fails with error {}", function, describe_status(failure.status));
    return failure.status;
  } catch (const Refused&) {
    return codes.not_supported;
  } catch (const Disconnected&) {
    return has_started ? codes.device_lost : codes.no_device;
  } catch (const std::exception& error) {
    log::error("{} fails: {}", function, error.what());
    return codes.out_of_host_memory;
  }
}

void report_refusal(const std::string& what, const char* reason) {
  if (is_first_time(what))
    log::error("{} is refused{}; {}", what, reason != nullptr ? text(": {}", reason) : "", kOtherRoute);
}

void refuse(const std::string& what, const char* reason) {
  report_refusal(what, reason);
  throw Refused();
}

}  // namespace calrun::shim
