#include "daemon/worker/backend.h"

#include "daemon/level_zero/client.h"
#include "generated/level_zero/ops.h"

namespace calrun::worker::level_zero {

Backend make_backend() {
  const std::string chosen = read_settings(current_environment()).level_zero_driver;
  if (!chosen.empty()) setenv(kLoaderVariables[0], chosen.c_str(), 1);
  // Every client's view can be made from this one.
  if (getenv(kMaskVariable) == nullptr) setenv(kHierarchy, "COMPOSITE", 1);
  return backend_of<DriverState, Client>(kBuiltApi);
}

}  // namespace calrun::worker::level_zero
