#pragma once

#include <optional>
#include <string>

namespace calrun::launcher {

struct CommandLine {
  enum class Action { kRun, kServe, kQuit, kEvict, kStatus, kListRefused, kPrintEnvironment, kPrint };

  Action action = Action::kServe;
  // The API of kListRefused, the choice of kPrintEnvironment, or the text of kPrint.
  std::string argument;
  // The null-terminated rest of argv.
  char** command = nullptr;
  std::optional<std::string> group;
  bool shared = false;
  bool json = false;
  bool force = false;
  int process = 0;
};

// Throws Error for a command line that makes no sense.
CommandLine parse_command_line(int count, char** arguments);

}  // namespace calrun::launcher
