#include "daemon/launcher/command_line.h"

#include <CLI/CLI.hpp>

#include "protocol/control.h"
#include "protocol/error.h"
#include "protocol/settings.h"
#include "protocol/text.h"

namespace calrun::launcher {
namespace {

using Action = CommandLine::Action;

constexpr const char* kUsage = R"(Runs the GPU work of many processes in one shared context.

Usage: calrun [-s] [--group NAME] [--] COMMAND [ARGUMENT...]
                                a service for COMMAND and its descendants
       calrun [-p]              the per-user service; source cal_setvars.sh to join it
)";

std::string describe_settings() {
  std::string help = "\nEnvironment:\n";
  for (const Setting& setting : settings_table()) {
    const std::string_view fallback = setting.default_value.empty() ? "unset" : setting.default_value;
    help +=
        text("  {} ({}; default {})\n      {}\n", setting.name, accepted_values(setting.type), fallback, setting.help);
  }
  return help;
}

std::string settings_reference() {
  std::string table = "| Variable | Takes | Default | Read by | Meaning |\n|---|---|---|---|---|\n";
  for (const Setting& setting : settings_table()) {
    table += text("| `{}` | {} | {} | {} | {} |\n", setting.name, accepted_values(setting.type), setting.default_value,
                  setting.scope, setting.help);
  }
  return table;
}

// The command's own arguments never reach the parser, so none of them is taken for ours or reinterpreted.
int count_own_arguments(const CLI::App& app, int count, char** arguments) {
  int own = 1;
  while (own < count) {
    const std::string word = arguments[own];
    if (word.size() < 2 || word.front() != '-' || word == "--") break;
    const CLI::Option* option = app.get_option_no_throw(word);
    own += option != nullptr && option->get_items_expected_min() > 0 ? 2 : 1;
  }
  return std::min(own, count);
}

}  // namespace

CommandLine parse_command_line(int count, char** arguments) {
  CommandLine line;
  CLI::App app("", "calrun");
  app.set_help_flag();
  const auto flag = [&](const char* names, const char* help) { return app.add_flag(names)->description(help); };
  const auto* shared =
      app.add_flag("-s,--shared", line.shared, "Parallel invocations of one command line share a service (for mpirun)");
  std::string group_name;
  const auto* group =
      app.add_option("--group", group_name, "Use the workers of this group, as CAL_GROUP does")->type_name("NAME");
  auto* status = flag("--status", "Show the service's workers and clients");
  app.add_flag("--json", line.json, "Show the status as JSON")->needs(status);
  auto* quit = flag("-q,--quit", "Stop the service once its clients have finished");
  app.add_flag("--force", line.force, "Stop it at once; its clients get errors")->needs(quit);
  const std::vector<std::pair<const CLI::Option*, Action>> actions = {
      {status, Action::kStatus},
      {flag("-p,--persistent", "Run the per-user service in the foreground"), Action::kServe},
      {quit, Action::kQuit},
      {app.add_option("--kill", line.process, "Evict a client, and reclaim what it held")->type_name("PID"),
       Action::kEvict},
      {app.add_option("-u,--unimplemented", line.argument, "List an API's refused entry points")
           ->check(CLI::IsMember({"ocl", "l0", "cuda"})),
       Action::kListRefused},
      {app.add_option("--print-environment", line.argument)
           ->check(CLI::IsMember({"all", "ocl", "l0", "cuda", "undo"}))
           ->group(""),
       Action::kPrintEnvironment},
  };
  const auto* reference = app.add_flag("--print-settings-reference")->group("");
  const auto* version = flag("-v,--version", "Show the version");
  const auto* help = flag("-h,--help", "Show this help");

  int own = count_own_arguments(app, count, arguments);
  try {
    app.parse(own, arguments);
  } catch (const CLI::ParseError& error) {
    throw Error(text("{}; see calrun --help", error.what()));
  }
  const auto print = [&](std::string message) {
    line.action = Action::kPrint;
    line.argument = std::move(message);
    return line;
  };
  if (*help)
    return print(kUsage + CLI::Formatter().make_groups(&app, CLI::AppFormatMode::Normal) + describe_settings());
  if (*version) return print(text("calrun {} (protocol {})\n", kRelease, kProtocolVersion));
  if (*reference) return print(settings_reference());

  std::vector<std::string> chosen;
  for (const auto& [option, action] : actions) {
    if (!*option) continue;
    chosen.push_back(option->get_name());
    line.action = action;
  }
  const bool has_separator = own < count && std::string_view(arguments[own]) == "--";
  if (has_separator) ++own;
  if (own < count) {
    chosen.emplace_back("a command");
    line.action = Action::kRun;
    line.command = arguments + own;
  } else if (*shared || *group || has_separator) {
    throw Error("a command is missing; see calrun --help");
  }
  if (chosen.size() > 1) throw Error(text("{} do not go together; see calrun --help", join(chosen, " and ")));
  if (*group) line.group = group_name;
  return line;
}

}  // namespace calrun::launcher
