#include "protocol/base/host_memory.h"

#include <algorithm>
#include <filesystem>

#include "protocol/base/files.h"
#include "protocol/base/text.h"

namespace calrun {
namespace {

// The number after that word, or with none, the file's first.
std::optional<uint64_t> figure_in(const std::string& file, std::string_view name = {}) {
  const std::vector<std::string> words = split(read_file(file).value_or(""), " \n");
  auto found = name.empty() ? words.begin() : std::find(words.begin(), words.end(), name);
  if (!name.empty() && found != words.end()) ++found;
  return found != words.end() ? parse_unsigned(*found) : std::nullopt;
}

// Version 1 shows a huge number for none.
constexpr uint64_t kNoLimit = uint64_t{1} << 60;

struct ControlFiles {
  const char* root;
  const char* limit;
  const char* usage;
  const char* reclaimable;
};
constexpr ControlFiles kVersion1{"/sys/fs/cgroup/memory", "memory.limit_in_bytes", "memory.usage_in_bytes",
                                 "total_inactive_file"};
constexpr ControlFiles kVersion2{"/sys/fs/cgroup", "memory.max", "memory.current", "inactive_file"};

}  // namespace

MemoryOfHost MemoryOfHost::now() {
  MemoryOfHost memory{figure_in("/proc/meminfo", "MemTotal:").value_or(0) << 10,
                      figure_in("/proc/meminfo", "MemAvailable:").value_or(0) << 10};
  for (const std::string& line : split(read_file("/proc/self/cgroup").value_or(""), "\n")) {
    if (!line.starts_with("0::") && line.find(":memory:") == std::string::npos) continue;
    const ControlFiles& files = line.starts_with("0::") ? kVersion2 : kVersion1;
    // Each group above it limits it too. A container may see only some of them.
    for (std::filesystem::path group = line.substr(line.find(":/") + 1);; group = group.parent_path()) {
      const std::filesystem::path directory = files.root + group.string();
      if (const auto limit = figure_in(directory / files.limit); limit && *limit < kNoLimit) {
        const uint64_t room = *limit + figure_in(directory / "memory.stat", files.reclaimable).value_or(0);
        memory.total = std::min(memory.total, *limit);
        memory.available =
            std::min(memory.available, room - std::min(room, figure_in(directory / files.usage).value_or(0)));
      }
      if (!group.has_relative_path()) break;
    }
  }
  return memory;
}

}  // namespace calrun
