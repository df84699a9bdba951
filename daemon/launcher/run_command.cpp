#include "daemon/launcher/run_command.h"

#include <unistd.h>

#include <array>
#include <cstdlib>
#include <filesystem>

#include "daemon/launcher/apis.h"
#include "daemon/launcher/service_start.h"
#include "protocol/endpoint.h"
#include "protocol/error.h"
#include "protocol/log.h"
#include "protocol/waiting.h"

namespace calrun::launcher {
namespace {

constexpr int kCannotExecute = 126;
constexpr int kNotFound = 127;

// The same for all ranks of a job, and different between jobs.
constexpr auto kJobVariables = std::to_array<const char*>(
    {"PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid", "SLURM_JOB_ID", "SLURM_STEP_ID", "PBS_JOBID", "LSB_JOBID"});

std::string shared_service_name(const CommandLine& line, const Environment& environment) {
  std::string identity;
  for (const char* name : kJobVariables) identity.append(value_of(environment, name)).push_back('\0');
  for (char** word = line.command; *word != nullptr; ++word) identity.append(*word).push_back('\0');
  return text("shared-{:016x}", std::hash<std::string>()(identity));
}

std::string choose_socket(const CommandLine& line, const Settings& settings, const Environment& environment,
                          const std::string& workload) {
  // An outer calrun sets this too, so a nested one joins the outer service.
  if (!settings.socket_path.empty()) return std::filesystem::absolute(settings.socket_path).string();
  return runtime_socket_path(environment, line.shared ? shared_service_name(line, environment) : "run-" + workload);
}

// Touches only what differs, so the rest keeps its order.
void adopt_environment(const Environment& current, const Environment& wanted) {
  for (const auto& [name, value] : current) {
    if (!wanted.contains(name)) unsetenv(name.c_str());
  }
  for (const auto& [name, value] : wanted) {
    if (!current.contains(name) || current.at(name) != value) setenv(name.c_str(), value.c_str(), 1);
  }
}

}  // namespace

int run_command(const CommandLine& line, const Settings& settings, const std::string& library_directory) {
  const Environment current = current_environment();
  Environment wanted = without_shims(current);
  if (line.group) wanted[kGroupVariable] = *line.group;
  std::vector<Api> apis;
  for (const BuiltApi& built : built_apis()) {
    if (built.is_wanted(settings)) apis.push_back(built.api);
  }
  if (!apis.empty()) {
    const std::string workload = text("{}-{:x}", getpid(), Clock::now().time_since_epoch().count());
    const std::string socket_path = choose_socket(line, settings, current, workload);
    wanted = with_shims(std::move(wanted), library_directory, apis);
    wanted[kSocketVariable] = socket_path;
    wanted[kWorkloadVariable] = workload;
    hold_service({socket_path, library_directory, current}, workload, line.shared);
  }
  adopt_environment(current, wanted);
  execvp(line.command[0], line.command);
  const int cause = errno;
  log::critical("cannot run '{}': {}", line.command[0], describe_errno(cause));
  return cause == ENOENT ? kNotFound : kCannotExecute;
}

}  // namespace calrun::launcher
