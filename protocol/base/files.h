#pragma once

#include <sys/types.h>

#include <memory>
#include <optional>
#include <string>
#include "protocol/base/descriptor.h"

namespace calrun {

// Nothing if it cannot be read, and then errno says why.
std::optional<std::string> read_file(const std::string& path, size_t most_bytes = size_t{16} << 20);

// For descriptors that are only good to have. Null once those would take a quarter of what the process may open.
std::shared_ptr<Descriptor> keep_if_affordable(Descriptor file);

// A process's command line, cut to a readable length. Empty if it cannot be read.
std::string command_of(pid_t process);

}  // namespace calrun
