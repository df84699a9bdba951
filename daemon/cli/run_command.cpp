#include "daemon/cli/run_command.h"

#include <unistd.h>

#include <algorithm>
#include <filesystem>

#include "daemon/cli/apis.h"
#include "daemon/cli/doctor.h"
#include "daemon/cli/observer.h"
#include "daemon/cli/service_start.h"
#include "protocol/base/error.h"
#include "protocol/base/files.h"
#include "protocol/base/log.h"
#include "protocol/config/job.h"
#include "protocol/config/options.h"
#include "protocol/ipc/endpoint.h"
#include "protocol/ipc/waiting.h"

namespace calrun::cli {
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
  return text("{}{:016x}", kSharedServicePrefix, line.identity_in(environment));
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
  if (const Apis apis = wanted_apis(settings); !apis.empty()) {
    const std::string socket_path = choose_socket(line, settings, current, workload);
    wanted = with_shims(std::move(wanted), library_directory, apis);
    for (const BuiltApi& built : built_apis()) {
      if (is_enabled(built.descriptor, settings) && !is_wanted(built.descriptor, settings))
        wanted[kLateFrontVariable] = built.descriptor.name;
    }
    wanted[kSocketVariable] = socket_path;
    wanted[kWorkloadVariable] = workload;
    // A nested calrun stays under the outer limit, unless it is given one of its own.
    if (!wanted.contains(kAccountVariable) || line.variables.contains("CAL_MEMORY_LIMIT"))
      wanted[kAccountVariable] = line.shared ? shared_service_name(line, current) : "run-" + workload;
    hold_service({socket_path, library_directory, current}, workload);
    mark_process(workload);
  }
  change_environment(current, wanted);
  execvp(line.command[0], line.command);
  const int cause = errno;
  log::critical("cannot run '{}': {}", line.command[0], describe_errno(cause) + (cause == ENOENT ? line.hint : ""));
  return cause == ENOENT ? kNotFound : kCannotExecute;
}

}  // namespace calrun::cli
