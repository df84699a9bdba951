#pragma once

#include "daemon/cli/command_line.h"

namespace calrun::cli {

// For --trace and --summary, which need somebody to outlive the command. It returns in a child, with `environment` set
// up for recording. The parent passes signals on, reports, and then ends as the child did.
void observe_child(const CommandLine& line, const std::string& workload, Environment& environment);

}  // namespace calrun::cli
