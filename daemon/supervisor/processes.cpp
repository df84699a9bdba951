#include "daemon/supervisor/processes.h"

#include <sys/stat.h>

#include <array>
#include <filesystem>

#include "protocol/descriptor.h"
#include "protocol/environment.h"
#include "protocol/text.h"

namespace calrun::supervisor {
namespace {

std::vector<std::string> read_string_list(const std::string& path) {
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  std::string contents;
  std::array<char, 4096> piece{};
  for (ssize_t size = 0; file && (size = read(file.get(), piece.data(), piece.size())) > 0;) {
    contents.append(piece.data(), static_cast<size_t>(size));
  }
  return split(contents, std::string_view("\0", 1));
}

}  // namespace

std::string command_of(pid_t process) {
  constexpr size_t kLongest = 200;
  return join(read_string_list(text("/proc/{}/cmdline", process)), " ").substr(0, kLongest);
}

std::optional<pid_t> find_workload_member(const std::set<std::string>& workloads) {
  const std::string prefix = text("{}=", kWorkloadVariable);
  std::error_code unreadable;
  for (const auto& entry : std::filesystem::directory_iterator("/proc", unreadable)) {
    const auto process = parse_unsigned(entry.path().filename().native());
    struct stat facts {};
    if (!process || stat(entry.path().c_str(), &facts) != 0 || facts.st_uid != geteuid()) continue;
    for (const std::string& variable : read_string_list(entry.path() / "environ")) {
      if (variable.starts_with(prefix) && workloads.contains(variable.substr(prefix.size()))) {
        return static_cast<pid_t>(*process);
      }
    }
  }
  return std::nullopt;
}

}  // namespace calrun::supervisor
