#include "daemon/cli/command_line.h"

#include <CLI/CLI.hpp>

#include <cmath>
#include "protocol/base/error.h"
#include "protocol/base/text.h"
#include "protocol/config/api.h"
#include "protocol/config/job.h"
#include "protocol/config/options.h"
#include "protocol/config/settings.h"
#include "protocol/ipc/control.h"

namespace calrun::cli {
namespace {

std::vector<std::string> api_names(std::vector<std::string> others = {}) {
  for (const ApiDescriptor* api : all_apis()) others.emplace_back(api->name);
  return others;
}

using Action = CommandLine::Action;

constexpr const char* kUsage = R"(Runs the GPU work of many processes in one shared context.

Usage: calrun [OPTION...] [--] COMMAND [ARGUMENT...]
                                a service for COMMAND and its descendants
       calrun [-p]              the per-user service; source cal_setvars.sh to join it
)";

// Each flag on one line, with nothing of the parser's own.
std::string describe_flags(const CLI::App& app) {
  std::string help = kUsage;
  for (const std::string& group : app.get_groups()) {
    if (group.empty()) continue;
    help += text("\n{}:\n", group);
    for (const CLI::Option* option : app.get_options()) {
      if (option->get_group() != group) continue;
      const std::string value = option->get_type_name().substr(0, option->get_type_name().find(':'));
      help += text("  {:<32} {}\n",
                   option->get_name(false, true) + " " + (option->get_items_expected_max() > 0 ? value : ""),
                   option->get_description());
    }
  }
  return help;
}

std::string describe_settings() {
  std::string help = "\nEnvironment:\n";
  for (const Setting& setting : settings_table()) {
    const std::string_view fallback = setting.default_value.empty() ? "unset" : setting.default_value;
    help +=
        text("  {} ({}; default {})\n      {}\n", setting.name, accepted_values(setting.type), fallback, setting.help);
  }
  help += "\nRuntime options:\n";
  for (const Option& option : options_table())
    help += text("  {} ({}; default {})\n      {}\n", option.key, option.takes, option.default_value, option.help);
  return help;
}

std::string options_reference() {
  std::string table = "| Key | Takes | Default | Meaning |\n|---|---|---|---|\n";
  for (const Option& option : options_table())
    table += text("| `{}` | {} | {} | {} |\n", option.key, option.takes, option.default_value, option.help);
  return table;
}

struct SettingFlag {
  const char* flag;
  const char* variable;
  const char* value;
  const char* help;
};

constexpr auto kSettingFlags = std::to_array<SettingFlag>({
    {"--route", kRouteVariable, "auto|shared|direct", "Share a context where that is safe, always, or never"},
    {"--group", kGroupVariable, "NAME", "Use the workers of this group"},
    {"--memory-limit", "CAL_MEMORY_LIMIT", "4G|25%", "Device memory for the whole workload"},
    {"--priority", "CAL_PRIORITY", "low|normal|high", "Its share of a device under contention"},
    {"--compute-limit", "CAL_COMPUTE_LIMIT", "30%", "The most of the device's time that it may take"},
    {"--suspend-after", "CAL_SUSPEND_AFTER", "90s|10m|2h", "Give device memory back when idle this long"},
    {"--use-gpu", "CAL_USE_GPU", "yes|no|optional|wait", "Need a GPU, shun it, take what there is, or wait for room"},
    {"--device", "CAL_DEVICE", "all|auto|0,2", "Every device, the one with most free memory, or these"},
});

// Those that go only with a command.
std::vector<const CLI::Option*> add_command_options(CLI::App& app, CommandLine& line) {
  const auto is_named =
      CLI::Validator([](const std::string& name) { return name.empty() ? "the file's name is empty" : ""; }, "");
  app.option_defaults()->group("Running a command");
  std::vector<const CLI::Option*> options = {
      app.add_flag("-s,--shared", line.shared, "The ranks of a job share a service (for mpirun and srun)")};
  for (const SettingFlag& each : kSettingFlags) {
    const auto take = [&line, &each](const std::string& value) {
      check_flag(each.flag, each.variable, value);
      line.variables[each.variable] = value;
    };
    options.push_back(app.add_option_function<std::string>(each.flag, take, each.help)->type_name(each.value));
  }
  options.push_back(app.add_flag_callback(
      "--oversubscribe", [&line] { line.variables["CAL_OVERSUBSCRIBE"] = "1"; },
      "Take turns with others where memory does not fit"));
  options.push_back(app.add_flag_callback(
      "--mps", [&line] { line.variables["CAL_MPS"] = "1"; }, "Direct CUDA clients share the GPU through MPS"));
  options.push_back(app.add_option("--options", line.options_file, "Read runtime options from a JSON file")
                        ->type_name("FILE")
                        ->check(is_named));
  app.option_defaults()->group("Where a command's time goes");
  options.push_back(app.add_option("--trace", line.trace_file, "Write a timeline of API calls, for Perfetto")
                        ->type_name("FILE")
                        ->check(is_named));
  options.push_back(app.add_flag("--summary", line.summary, "At exit, list the costliest calls and the kernels"));
  return options;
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

uint64_t CommandLine::identity_in(const Environment& environment) const {
  std::string identity = job_of(environment);
  for (char** word = command; *word != nullptr; ++word) identity.append(1, '\0').append(*word);
  return std::hash<std::string>()(identity);
}

CommandLine parse_command_line(int count, char** arguments) {
  CommandLine line;
  CLI::App app("", "calrun");
  app.set_help_flag();
  const auto flag = [&](const char* names, const char* help) { return app.add_flag(names)->description(help); };
  const std::vector<const CLI::Option*> for_command = add_command_options(app, line);
  const auto group = [&](const char* title) { app.option_defaults()->group(title); };
  std::vector<std::pair<const CLI::Option*, Action>> actions;
  const auto action_of = [&](CLI::Option* option, Action action) {
    actions.emplace_back(option, action);
    return option;
  };
  const auto api_option = [&](const char* names, const char* help) {
    return app.add_option(names, line.argument, help)
        ->type_name(join(api_names(), "|"))
        ->check(CLI::IsMember(api_names()));
  };

  group("Watching a service");
  const auto* status = action_of(flag("--status", "Show its workers and clients"), Action::kStatus);
  app.add_flag("--json", line.json, "Give the status or the summary as JSON");
  action_of(flag("--top", "Show the clients live"), Action::kTop);
  action_of(flag("--metrics", "Print the status for Prometheus"), Action::kMetrics);

  group("Running a service");
  auto* persistent = action_of(flag("-p,--persistent", "Run the per-user service in the foreground"), Action::kServe);
  const auto take_idle_time = [&](const std::string& value) {
    const std::optional<double> seconds = parse_seconds(trim(value));
    if (!seconds)
      throw Error(text("--idle-timeout '{}' is not valid; it takes seconds, or a duration such as 10m", value));
    line.idle_seconds = static_cast<int>(std::ceil(*seconds));
  };
  app.add_option_function<std::string>("--idle-timeout", take_idle_time,
                                       "With -p: end after this long without a client")
      ->type_name("90s|10m|2h")
      ->needs(persistent);
  action_of(app.add_option("--kill", line.process, "Evict a client, and reclaim what it held")->type_name("PID"),
            Action::kEvict);
  action_of(app.add_option("--suspend", line.process, "Move a client's device memory to the host, and hold it")
                ->type_name("PID"),
            Action::kSuspend);
  action_of(app.add_option("--resume", line.process, "Let a suspended client go on")->type_name("PID"),
            Action::kResume);
  action_of(
      app.add_option("--set", line.process, "Give its workload the priority or limits that follow")->type_name("PID"),
      Action::kSet);
  auto* quit = action_of(flag("-q,--quit", "Stop the service once its clients have finished"), Action::kQuit);
  app.add_flag("--force", line.force, "With -q: stop at once; its clients get errors")->needs(quit);

  group("This installation");
  action_of(flag("--doctor", "Check drivers, devices and limits, and say what to fix"), Action::kDoctor);
  action_of(api_option("--has", "Say by exit status whether this API is built in"), Action::kHas);
  action_of(api_option("-u,--unimplemented", "List an API's refused entry points"), Action::kListRefused);
  const auto* version = flag("-v,--version", "Show the version");
  const auto* help = flag("-h,--help", "Show this help");
  const auto* all_help = flag("--help-all", "Also list the CAL_* variables and the runtime options");

  group("");
  action_of(app.add_option("--print-environment", line.argument)->check(CLI::IsMember(api_names({"all", "undo"}))),
            Action::kPrintEnvironment);
  const auto* reference = app.add_flag("--print-settings-reference");
  const auto* keys = app.add_flag("--print-options-reference");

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
  if (*help || *all_help) return print(describe_flags(app) + (*all_help ? describe_settings() : ""));
  if (*version) return print(text("calrun {} (protocol {})\n", kRelease, kProtocolVersion));
  if (*reference) return print(settings_reference());
  if (*keys) return print(options_reference());

  if (line.json && !*status && !line.summary) throw Error("--json requires --status or --summary; see calrun --help");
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
    if (const std::string meant = text("--{}", arguments[own]); app.get_option_no_throw(meant) != nullptr)
      line.hint = text("; did you mean calrun {}?", meant);
  } else if (line.action == Action::kSet) {
    const auto is_fixed = [](const CLI::Option* option) {
      return option->count() != 0 && option->get_name() != "--priority" && !option->get_name().ends_with("-limit");
    };
    if (line.variables.empty() || std::ranges::any_of(for_command, is_fixed))
      throw Error("--set takes one or more of --priority, --memory-limit and --compute-limit, and no other option");
  } else if (has_separator || std::any_of(for_command.begin(), for_command.end(), std::mem_fn(&CLI::Option::count))) {
    throw Error("a command is missing; see calrun --help");
  }
  if (chosen.size() > 1) throw Error(text("{} do not go together; see calrun --help", join(chosen, " and ")));
  return line;
}

}  // namespace calrun::cli
