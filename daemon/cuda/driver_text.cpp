#include "daemon/cuda/driver_text.h"

#include <unistd.h>

#include <cstdio>
#include <mutex>

#include "daemon/cuda/driver.h"

namespace calrun::worker::cuda {
namespace {

constexpr size_t kMostKeptBytes = size_t{1} << 20;

void on_driver_log(void* /*data*/, CUlogLevel /*level*/, char* message, size_t length) {
  std::string line(message, strnlen(message, length));
  if (!line.ends_with('\n')) line += '\n';
  if (reader_of_log != nullptr) reader_of_log->add_text(kDriverLog, line);
}

// Stands in for stderr. It keeps the lines about assertions and passes the others on.
class AssertionCatcher {
 public:
  static AssertionCatcher& get() {
    static AssertionCatcher catcher;
    return catcher;
  }

  static ssize_t on_write(void* /*cookie*/, const char* letters, size_t size) {
    AssertionCatcher& self = get();
    const std::lock_guard lock(self.mutex_);
    for (const char letter : std::string_view(letters, size)) {
      self.line_.push_back(letter);
      if (letter != '\n') continue;
      const std::string line = std::exchange(self.line_, {});
      if (line.find("] Assertion `") == std::string::npos) {
        if (write(STDERR_FILENO, line.data(), line.size()) < 0) return -1;
      } else if (self.caught_.size() < kMostKeptBytes) {
        self.caught_ += line;
      }
    }
    return static_cast<ssize_t>(size);
  }

  std::string caught() {
    const std::lock_guard lock(mutex_);
    return caught_;
  }

 private:
  std::mutex mutex_;
  std::string line_;
  std::string caught_;
};

}  // namespace

void listen_to_driver() {
  CUlogsCallbackHandle handle = nullptr;
  // Drivers before 12.9 keep no log.
  driver().cuLogsRegisterCallback(on_driver_log, nullptr, &handle);
  if (FILE* catcher = fopencookie(nullptr, "w", {nullptr, AssertionCatcher::on_write, nullptr, nullptr})) {
    setvbuf(catcher, nullptr, _IOLBF, BUFSIZ);
    stderr = catcher;
  }
}

std::string failed_assertions() { return AssertionCatcher::get().caught(); }

}  // namespace calrun::worker::cuda
