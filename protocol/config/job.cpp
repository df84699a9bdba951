#include "protocol/config/job.h"

#include <unistd.h>

#include <algorithm>
#include <array>

#include "protocol/base/text.h"

namespace calrun {
namespace {

constexpr auto kStepVariables =
    std::to_array<const char*>({"PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid", "SLURM_STEP_ID", "PALS_APID"});
constexpr auto kJobVariables = std::to_array<const char*>({"SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID"});
// MPI's come first: under mpirun in a Slurm job, Slurm's is that of the node's daemon.
constexpr auto kRankVariables = std::to_array<const char*>(
    {"OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK", "PALS_RANKID", "RANK", "SLURM_PROCID"});

}  // namespace

std::optional<int32_t> rank_of(const Environment& environment) {
  for (const char* name : kRankVariables) {
    const auto rank = parse_unsigned(value_of(environment, name));
    if (rank && *rank <= INT32_MAX) return static_cast<int32_t>(*rank);
  }
  return std::nullopt;
}

std::string job_of(const Environment& environment) {
  std::string identity;
  const auto include = [&](const char* name) {
    if (environment.contains(name)) identity += text("{}={};", name, value_of(environment, name));
  };
  std::for_each(kStepVariables.begin(), kStepVariables.end(), include);
  std::for_each(kJobVariables.begin(), kJobVariables.end(), include);
  return identity;
}

bool names_job_step(const Environment& environment) {
  return std::any_of(kStepVariables.begin(), kStepVariables.end(),
                     [&](const char* name) { return environment.contains(name); });
}

uint64_t mark_of(const std::string& workload) { return std::hash<std::string>()(workload) >> 2 | uint64_t{1} << 62; }

void mark_process(const std::string& workload) {
  rlimit limit{};
  getrlimit(kMarkedLimit, &limit);
  limit.rlim_cur = mark_of(workload);
  setrlimit(kMarkedLimit, &limit);
}

std::string workload_of(const Environment& environment) {
  if (environment.contains(kAccountVariable)) return std::string(value_of(environment, kAccountVariable));
  if (names_job_step(environment)) return text("job-{:016x}", std::hash<std::string>()(job_of(environment)));
  return text("pgid-{}", getpgrp());
}

}  // namespace calrun
