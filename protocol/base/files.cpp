#include "protocol/base/files.h"

#include <sys/resource.h>
#include <array>
#include <atomic>
#include <cerrno>

#include "protocol/base/descriptor.h"
#include "protocol/base/text.h"

namespace calrun {

std::optional<std::string> read_file(const std::string& path, size_t most_bytes) {
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file) return std::nullopt;
  std::string contents;
  std::array<char, 4096> piece{};
  while (contents.size() <= most_bytes) {
    const ssize_t size = read(file.get(), piece.data(), piece.size());
    if (size == 0) return contents;
    if (size < 0 && errno != EINTR) return std::nullopt;
    if (size > 0) contents.append(piece.data(), static_cast<size_t>(size));
  }
  errno = EFBIG;
  return std::nullopt;
}

std::shared_ptr<Descriptor> keep_if_affordable(Descriptor file) {
  static std::atomic<rlim_t> kept{0};
  rlimit limit{};
  if (!file || getrlimit(RLIMIT_NOFILE, &limit) != 0 || kept >= limit.rlim_cur / 4) return nullptr;
  ++kept;
  return {new Descriptor(std::move(file)), [](const Descriptor* closed) {
            delete closed;
            --kept;
          }};
}

std::string command_of(pid_t process) {
  constexpr size_t kLongest = 200;
  const std::string words = read_file(text("/proc/{}/cmdline", process)).value_or("");
  return join(split(words, std::string_view("\0", 1)), " ").substr(0, kLongest);
}

}  // namespace calrun
