#include <algorithm>
#include <cstdio>
#include <filesystem>
#include <nlohmann/json.hpp>

#include "daemon/cli/apis.h"
#include "daemon/cli/command_line.h"
#include "daemon/cli/doctor.h"
#include "daemon/cli/metrics.h"
#include "daemon/cli/run_command.h"
#include "daemon/cli/service_control.h"
#include "daemon/cli/service_start.h"
#include "daemon/cli/shell_script.h"
#include "daemon/cli/status_text.h"
#include "daemon/cli/top.h"
#include "protocol/base/error.h"
#include "protocol/base/log.h"
#include "protocol/ipc/endpoint.h"
#include "protocol/ipc/programs.h"

namespace calrun::cli {
namespace {

// As with env: tells calrun's own failures from the command's.
constexpr int kLauncherFailed = 125;

int print(const std::string& output) {
  if (fputs(output.c_str(), stdout) < 0 || fflush(stdout) != 0) throw_errno("cannot write to stdout");
  return 0;
}

std::string refused_entry_points(const std::string& api) {
  std::string lines;
  for (const char* name : built_api(api).refused_entry_points) lines += text("{}\n", name);
  return lines;
}

// A setvars script adds its API to those that the shell has already.
Apis apis_after_sourcing(const std::string& script, const Environment& environment, const Settings& settings) {
  Apis apis;
  for (const BuiltApi& built : built_apis()) {
    const bool is_asked_for = script == "all" || &built_api(script) == &built;

    if ((is_asked_for || has_shim(environment, built.descriptor)) && is_wanted(built.descriptor, settings))
      apis.push_back(&built.descriptor);
  }
  return apis;
}

int act(const CommandLine& line) {
  using enum CommandLine::Action;
  // Help and the undo must work also when a setting is wrong.
  if (line.action == kPrint) return print(line.argument);
  if (line.action == kHas) return is_built(line.argument) ? 0 : 1;
  const Environment environment = current_environment();
  if (line.action == kPrintEnvironment && line.argument == "undo") {
    return print(shell_script_for(environment, without_shims(environment)));
  }

  const Settings settings = read_settings(environment);
  log::configure(settings, "launcher");
  report_unused_settings(environment);
  const std::string libraries = (std::filesystem::path(program_directory()).parent_path() / "lib/calrun").string();
  const auto socket_path = [&] { return service_socket_path(environment, settings.socket_path); };
  switch (line.action) {
    case kRun:
      return run_command(line, libraries);
    case kQuit:
      quit_service(socket_path(), line.force);
      return 0;
    case kEvict:
      evict_client(socket_path(), line.process);
      return 0;
    case kSuspend:
    case kResume:
      order_client(socket_path(), line.action == kSuspend ? MessageKind::kSuspend : MessageKind::kResume, line.process);
      return 0;
    case kSet:
      change_policy(socket_path(), line.process, line.variables);
      return 0;
    case kStatus:
      return print(line.json ? service_status(socket_path()).dump(2, ' ', true) + "\n"
                             : describe_status(service_status(socket_path())));
    case kTop:
      show_top(socket_path());
      return 0;
    case kMetrics:
      return print(describe_metrics(service_status(socket_path())));
    case kDoctor:
      return run_doctor(settings, libraries) ? 0 : 1;
    case kListRefused:
      return print(refused_entry_points(line.argument));
    case kPrintEnvironment:
      return print(shell_script_for(
          environment, with_shims(environment, libraries, apis_after_sourcing(line.argument, environment, settings))));
    default:
      become_service({socket_path(), libraries, environment}, line.idle_seconds);
  }
}

}  // namespace
}  // namespace calrun::cli

int main(int count, char** arguments) {
  try {
    return calrun::cli::act(calrun::cli::parse_command_line(count, arguments));
  } catch (const std::exception& error) {
    calrun::log::critical("{}", error.what());
    return calrun::cli::kLauncherFailed;
  }
}
