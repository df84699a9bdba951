#pragma once

#include <string>

#include "protocol/config/environment.h"

namespace calrun::cli {

// POSIX shell commands that turn the `current` environment into the `wanted` one.
std::string shell_script_for(const Environment& current, const Environment& wanted);

}  // namespace calrun::cli
