#pragma once

#include <sys/types.h>

#include <optional>
#include <string>

namespace calrun {

// Nothing if it cannot be read, and then errno says why.
std::optional<std::string> read_file(const std::string& path, size_t most_bytes = size_t{16} << 20);

// A process's command line, cut to a readable length. Empty if it cannot be read.
std::string command_of(pid_t process);

}  // namespace calrun
