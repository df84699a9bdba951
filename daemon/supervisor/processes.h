#pragma once

// What /proc says about other processes.

#include <sys/types.h>

#include <optional>
#include <set>
#include <string>

namespace calrun::supervisor {

// The command line, cut to a readable length. Empty if it cannot be read.
std::string command_of(pid_t process);

// Some process of this user that started with one of these workloads in its environment.
std::optional<pid_t> find_workload_member(const std::set<std::string>& workloads);

}  // namespace calrun::supervisor
