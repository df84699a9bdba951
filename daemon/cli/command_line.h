#pragma once

#include <string>

#include "protocol/config/environment.h"

namespace calrun::cli {

struct CommandLine {
  enum class Action {
    kRun,
    kServe,
    kQuit,
    kEvict,
    kSuspend,
    kResume,
    kSet,
    kStatus,
    kTop,
    kMetrics,
    kDoctor,
    kHas,
    kListRefused,
    kPrintEnvironment,
    kPrint
  };

  // The same for all ranks of a job that run this command.
  uint64_t identity_in(const Environment& environment) const;

  Action action = Action::kServe;
  // The API of kListRefused or kHas, the choice of kPrintEnvironment, or the text of kPrint.
  std::string argument;
  // The null-terminated rest of argv.
  char** command = nullptr;
  // For when there is no such program.
  std::string hint;
  // The settings that flags give the command.
  Environment variables;
  // Empty if not given.
  std::string options_file;
  std::string trace_file;
  bool summary = false;
  int idle_seconds = 0;
  bool shared = false;
  bool json = false;
  bool force = false;
  int process = 0;
};

// Throws Error for a command line that makes no sense.
CommandLine parse_command_line(int count, char** arguments);

}  // namespace calrun::cli
