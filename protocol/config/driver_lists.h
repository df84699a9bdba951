#pragma once

#include <string>
#include <vector>

#include "protocol/config/api.h"
#include "protocol/config/environment.h"

namespace calrun {

// The names or paths of the libraries that the system's loader would open under these variables.
std::vector<std::string> drivers_in(const Environment& environment, const ApiDescriptor& api, const Settings& settings);

}  // namespace calrun
