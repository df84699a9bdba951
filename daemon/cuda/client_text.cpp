#include "daemon/cuda/client_text.h"

#include <unistd.h>

#include <cstdio>
#include <mutex>

#include "daemon/cuda/driver.h"

namespace calrun::worker::cuda {
namespace {

constexpr size_t kMostKeptBytes = size_t{1} << 20;

thread_local std::string* log_of_thread = nullptr;

void on_driver_log(void* /*data*/, CUlogLevel /*level*/, char* message, size_t length) {
  if (log_of_thread == nullptr || log_of_thread->size() > kMostKeptBytes) return;
  log_of_thread->append(message, strnlen(message, length));
  if (!log_of_thread->ends_with('\n')) log_of_thread->push_back('\n');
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

void ClientText::listen_to_driver() {
  CUlogsCallbackHandle handle = nullptr;
  // Drivers before 12.9 keep no log.
  driver().cuLogsRegisterCallback(on_driver_log, nullptr, &handle);
  if (FILE* catcher = fopencookie(nullptr, "w", {nullptr, AssertionCatcher::on_write, nullptr, nullptr})) {
    setvbuf(catcher, nullptr, _IOLBF, BUFSIZ);
    stderr = catcher;
  }
}

ClientText::Unlogged::Unlogged() : log_(std::exchange(log_of_thread, nullptr)) {}

ClientText::Unlogged::~Unlogged() { log_of_thread = log_; }

void ClientText::keep_driver_log() { log_of_thread = &driver_log_; }

ClientText::~ClientText() { log_of_thread = nullptr; }

void ClientText::remark(const std::string& line) {
  if (remarked_.insert(line).second) remarks_ += line + "\n";
}

void ClientText::add_failed_assertions() { assertions_ = AssertionCatcher::get().caught(); }

void ClientText::take(Writer& out) {
  put(out, std::exchange(remarks_, {}), std::exchange(driver_log_, {}), std::exchange(output_, {}),
      std::exchange(assertions_, {}));
}

}  // namespace calrun::worker::cuda
