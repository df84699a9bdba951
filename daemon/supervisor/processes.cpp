#include "daemon/supervisor/processes.h"

#include <sys/stat.h>
#include <unistd.h>

#include <filesystem>

#include "protocol/base/files.h"
#include "protocol/base/text.h"
#include "protocol/config/environment.h"
#include "protocol/config/job.h"

namespace calrun::supervisor {

std::string workload_of_process(pid_t process) {
  const std::string prefix = text("{}=", kAccountVariable);
  for (const std::string& variable :
       split(read_file(text("/proc/{}/environ", process)).value_or(""), std::string_view("\0", 1))) {
    if (variable.starts_with(prefix)) return variable.substr(prefix.size());
  }
  return {};
}

std::optional<pid_t> find_workload_member(const std::set<std::string>& workloads) {
  const std::string prefix = text("{}=", kWorkloadVariable);
  std::set<uint64_t> marks;
  for (const std::string& workload : workloads) marks.insert(mark_of(workload));
  std::error_code unreadable;
  for (const auto& entry : std::filesystem::directory_iterator("/proc", unreadable)) {
    const auto process = parse_unsigned(entry.path().filename().native());
    struct stat facts {};
    if (!process || stat(entry.path().c_str(), &facts) != 0 || facts.st_uid != geteuid()) continue;
    rlimit limit{};
    prlimit(static_cast<pid_t>(*process), kMarkedLimit, nullptr, &limit);
    // One that has no front left is out of calrun's reach.
    if (marks.contains(limit.rlim_cur) &&
        read_file(entry.path() / "maps").value_or("").find("/libcalrun_") != std::string::npos)
      return static_cast<pid_t>(*process);
    const std::string variables = read_file(entry.path() / "environ").value_or("");
    for (const std::string& variable : split(variables, std::string_view("\0", 1))) {
      if (variable.starts_with(prefix) && workloads.contains(variable.substr(prefix.size()))) {
        return static_cast<pid_t>(*process);
      }
    }
  }
  return std::nullopt;
}

}  // namespace calrun::supervisor
