#pragma once

// What MPI launchers and batch systems tell a process about its job.

#include <optional>
#include <string>

#include "protocol/config/environment.h"

namespace calrun {

std::optional<int32_t> rank_of(const Environment& environment);
// The same for all ranks of a job, and different between jobs. Empty outside a job.
std::string job_of(const Environment& environment);
// Whether that also tells one mpirun or srun from the next in the same batch job.
bool names_job_step(const Environment& environment);

// The processes that share a memory limit: those that calrun has marked, or else a job step's or a process group's.
std::string workload_of(const Environment& environment);

}  // namespace calrun
