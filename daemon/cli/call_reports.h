#pragma once

// What is made of the calls that a command's processes have recorded.

#include <ctime>
#include <list>
#include <string>

#include "protocol/ipc/call_log.h"
#include "protocol/ipc/shared_memory.h"

namespace calrun::cli {

// Each is a CallLog.
using CallLogs = std::list<SharedMemory>;

std::string summarise(const CallLogs& logs);
// On one line, and with every function and kernel.
std::string summarise_as_json(const CallLogs& logs);

// A timeline in Chrome's JSON format, to which the launchers of one job's ranks all add.
class TraceFile {
 public:
  // Throws Error if it cannot be written. `is_job_unique`: no earlier run can have had the same `job`.
  TraceFile(std::string path, uint64_t job, bool is_job_unique);
  void write(const CallLogs& logs);

 private:
  bool seek_end_of_siblings_events();

  std::string path_;
  Descriptor file_;
  std::string opening_;
  bool is_job_unique_;
  timespec start_{};
};

}  // namespace calrun::cli
