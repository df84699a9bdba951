#include "daemon/launcher/run_command.h"

#include <unistd.h>

#include <algorithm>
#include <filesystem>

#include "daemon/launcher/apis.h"
#include "daemon/launcher/doctor.h"
#include "daemon/launcher/observer.h"
#include "daemon/launcher/service_start.h"
#include "protocol/endpoint.h"
#include "protocol/error.h"
#include "protocol/files.h"
#include "protocol/log.h"
#include "protocol/options.h"
#include "protocol/waiting.h"

namespace calrun::launcher {
namespace {

constexpr int kCannotExecute = 126;
constexpr int kNotFound = 127;

std::string read_options_file(const std::string& path) {
  constexpr size_t kLargest = size_t{1} << 20;
  const std::optional<std::string> contents = read_file(path, kLargest);
  if (!contents) throw_errno(text("cannot read the options in {}", path));
  return options_as_json(parse_options(*contents, path));
}

std::string shared_service_name(const CommandLine& line, const Environment& environment) {
  return text("shared-{:016x}", line.identity_in(environment));
}

std::string choose_socket(const CommandLine& line, const Settings& settings, const Environment& environment,
                          const std::string& workload) {
  // An outer calrun sets this too, so a nested one joins the outer service.
  if (!settings.socket_path.empty()) return std::filesystem::absolute(settings.socket_path).string();
  return runtime_socket_path(environment, line.shared ? shared_service_name(line, environment) : "run-" + workload);
}

}  // namespace

int run_command(const CommandLine& line, const std::string& library_directory) {
  const Environment current = current_environment();
  Environment wanted = without_shims(current);
  for (const auto& [name, value] : line.variables) wanted[name] = value;
  if (!line.options_file.empty()) wanted[kOptionsFileVariable] = read_options_file(line.options_file);
  resolve_options(wanted);
  const Settings settings = read_settings(wanted);
  if (settings.use_gpu == UseGpu::kYes || settings.use_gpu == UseGpu::kWait)
    require_gpu(settings, wanted, library_directory);

  const std::string workload = text("{}-{:x}", getpid(), Clock::now().time_since_epoch().count());
  if (line.summary || !line.trace_file.empty()) observe_child(line, workload, wanted);
  if (const std::vector<Api> apis = wanted_apis(settings); !apis.empty()) {
    const std::string socket_path = choose_socket(line, settings, current, workload);
    wanted = with_shims(std::move(wanted), library_directory, apis);
    if (settings.enable_cuda && is_built("cuda") && std::count(apis.begin(), apis.end(), Api::kCuda) == 0)
      wanted[kLateCudaVariable] = "1";
    wanted[kSocketVariable] = socket_path;
    wanted[kWorkloadVariable] = workload;
    // A nested calrun stays under the outer limit, unless it is given one of its own.
    if (!wanted.contains(kAccountVariable) || line.variables.contains("CAL_MEMORY_LIMIT"))
      wanted[kAccountVariable] = line.shared ? shared_service_name(line, current) : "run-" + workload;
    hold_service({socket_path, library_directory, current}, workload, line.shared);
  }
  change_environment(current, wanted);
  execvp(line.command[0], line.command);
  const int cause = errno;
  log::critical("cannot run '{}': {}", line.command[0], describe_errno(cause));
  return cause == ENOENT ? kNotFound : kCannotExecute;
}

}  // namespace calrun::launcher
