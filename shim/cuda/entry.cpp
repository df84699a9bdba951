#include "shim/cuda/entry.h"

#include "protocol/log.h"
#include "shim/core/first_time.h"
#include "shim/cuda/client.h"

namespace calrun::shim::cuda {

const char* name_of(CUresult status) {
  static constexpr auto kNames = std::to_array<std::pair<CUresult, const char*>>({
#include "generated/cuda/statuses.inc"
  });
  for (const auto& [code, name] : kNames) {
    if (code == status) return name;
  }
  return nullptr;
}

CUresult status_of_exception(const char* function) {
  try {
    throw;
  } catch (const Failure& failure) {
    return static_cast<CUresult>(failure.status);
  } catch (const Disconnected&) {
    return Client::if_started() != nullptr ? kDeviceLost : CUDA_ERROR_NO_DEVICE;
  } catch (const std::exception& error) {
    log::error("{} fails: {}", function, error.what());
    return CUDA_ERROR_OUT_OF_MEMORY;
  }
}

void note_failure(const char* function, CUresult status) {
  const char* name = name_of(status);
  log::debug("{} fails with {}", function, name != nullptr ? name : "an unknown error");
  if (Client* client = Client::if_started()) client->log_failure(function, name != nullptr ? name : "an unknown error");
}

void refuse(const std::string& what) {
  if (is_first_time(what)) log::error("{} is refused; {}", what, kOtherRoute);
  throw Failure(kNotSupported);
}

void report_refusal(const char* function, const char* reason) {
  log::error("{} is refused: {}; {}", function, reason, kOtherRoute);
}

}  // namespace calrun::shim::cuda
