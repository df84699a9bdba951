#include "shim/cuda/entry.h"

#include "protocol/base/log.h"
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
  return static_cast<CUresult>(shim::status_of_exception(function, kCodes, Client::if_started() != nullptr));
}

void note_failure(const char* function, CUresult status) {
  const char* name = name_of(status);
  log::debug("{} fails with {}", function, name != nullptr ? name : "an unknown error");
  if (Client* client = Client::if_started()) client->log_failure(function, name != nullptr ? name : "an unknown error");
}

}  // namespace calrun::shim::cuda
