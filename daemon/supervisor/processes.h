#pragma once

// What /proc says about other processes.

#include <sys/types.h>

#include <optional>
#include <set>
#include <string>

namespace calrun::supervisor {

// The workload that calrun has started this process in. Empty if there is none.
std::string workload_of_process(pid_t process);

// Some process of this user that has the mark of one of these workloads, or started with it in its environment.
std::optional<pid_t> find_workload_member(const std::set<std::string>& workloads);

}  // namespace calrun::supervisor
