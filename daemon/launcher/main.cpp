#include <cstdio>
#include <filesystem>

#include "daemon/common/programs.h"
#include "daemon/launcher/command_line.h"
#include "daemon/launcher/run_command.h"
#include "daemon/launcher/service_control.h"
#include "daemon/launcher/service_start.h"
#include "daemon/launcher/shell_script.h"
#include "generated/opencl/refused.h"
#include "protocol/endpoint.h"
#include "protocol/error.h"
#include "protocol/log.h"

namespace calrun::launcher {
namespace {

// As with env: tells calrun's own failures from the command's.
constexpr int kLauncherFailed = 125;

int print(const std::string& output) {
  if (fputs(output.c_str(), stdout) < 0 || fflush(stdout) != 0) throw_errno("cannot write to stdout");
  return 0;
}

std::string refused_entry_points(const std::string& api) {
  if (api != "ocl") throw Error(text("this build does not forward {} at all; such programs use their driver", api));
  std::string lines;
  for (const char* name : opencl::kRefusedEntryPoints) lines += text("{}\n", name);
  return lines;
}

int act(const CommandLine& line) {
  using enum CommandLine::Action;
  // Help and the undo must work also when a setting is wrong.
  if (line.action == kPrint) return print(line.argument);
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
      return run_command(line, settings, libraries);
    case kQuit:
      quit_service(socket_path());
      return 0;
    case kStatus:
      return print(service_status(socket_path(), line.json));
    case kListRefused:
      return print(refused_entry_points(line.argument));
    case kPrintEnvironment:
      return print(shell_script_for(environment, with_opencl_shim(environment, libraries)));
    default:
      become_service({socket_path(), libraries, environment});
  }
}

}  // namespace
}  // namespace calrun::launcher

int main(int count, char** arguments) {
  try {
    return calrun::launcher::act(calrun::launcher::parse_command_line(count, arguments));
  } catch (const std::exception& error) {
    calrun::log::critical("{}", error.what());
    return calrun::launcher::kLauncherFailed;
  }
}
