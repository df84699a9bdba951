#include "protocol/ipc/programs.h"

#include <fcntl.h>
#include <unistd.h>

#include <filesystem>

namespace calrun {
namespace {

std::vector<std::string> assignments_of(const Environment& environment) {
  std::vector<std::string> assignments;
  for (const auto& [name, value] : environment) assignments.emplace_back(name).append("=").append(value);
  return assignments;
}

}  // namespace

std::string program_directory() { return std::filesystem::read_symlink("/proc/self/exe").parent_path().string(); }

StringArray::StringArray(std::vector<std::string> strings) : strings_(std::move(strings)) {
  for (std::string& string : strings_) pointers_.push_back(string.data());
  pointers_.push_back(nullptr);
}

StringArray::StringArray(const Environment& environment) : StringArray(assignments_of(environment)) {}

void discard_stream(int stream) {
  const int null = open("/dev/null", O_RDWR);
  if (null < 0 || null == stream) return;
  dup2(null, stream);
  close(null);
}

}  // namespace calrun
