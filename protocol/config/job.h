#pragma once

// What MPI launchers and batch systems tell a process about its job.

#include <optional>
#include <string>

#include <sys/resource.h>
#include "protocol/config/environment.h"

namespace calrun {

std::optional<int32_t> rank_of(const Environment& environment);
// The same for all ranks of a job, and different between jobs. Empty outside a job.
std::string job_of(const Environment& environment);
// Whether that also tells one mpirun or srun from the next in the same batch job.
bool names_job_step(const Environment& environment);

// How the names of `calrun -s` start, for its sockets and workloads.
inline constexpr const char* kSharedServicePrefix = "shared-";

// A daemon that changes its title overwrites its environment. So a workload's processes are also marked in a limit
// that they inherit and that Linux ignores.
inline constexpr auto kMarkedLimit = RLIMIT_LOCKS;
uint64_t mark_of(const std::string& workload);
void mark_process(const std::string& workload);

// The processes that share a memory limit: those that calrun has marked, or else a job step's or a process group's.
std::string workload_of(const Environment& environment);

}  // namespace calrun
