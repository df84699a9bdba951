#pragma once

// Asks calrun-probe about the drivers. It is a process of its own, because a broken driver may crash or hang.

#include "protocol/config/settings.h"

namespace calrun::cli {

// Prints what it finds. True if some API works through the service, and none that is present fails.
bool run_doctor(const Settings& settings, const std::string& library_directory);

// Throws Error unless one of the APIs that calrun would forward sees a GPU.
void require_gpu(const Settings& settings, const Environment& environment, const std::string& library_directory);

}  // namespace calrun::cli
