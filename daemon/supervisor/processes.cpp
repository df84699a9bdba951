#include "daemon/supervisor/processes.h"

#include <sys/stat.h>
#include <unistd.h>

#include <filesystem>

#include "protocol/base/files.h"
#include "protocol/base/text.h"
#include "protocol/config/environment.h"

namespace calrun::supervisor {

std::optional<pid_t> find_workload_member(const std::set<std::string>& workloads) {
  const std::string prefix = text("{}=", kWorkloadVariable);
  std::error_code unreadable;
  for (const auto& entry : std::filesystem::directory_iterator("/proc", unreadable)) {
    const auto process = parse_unsigned(entry.path().filename().native());
    struct stat facts {};
    if (!process || stat(entry.path().c_str(), &facts) != 0 || facts.st_uid != geteuid()) continue;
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
