#pragma once

#include <string>

#include "daemon/cli/command_line.h"

namespace calrun::cli {

// Sees to a service and then replaces this process with the command, as env does: the command keeps our process id,
// terminal, descriptors and signal dispositions. Returns 126 or 127 if it cannot be run.
int run_command(const CommandLine& line, const std::string& library_directory);

}  // namespace calrun::cli
