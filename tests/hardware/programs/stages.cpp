#include "tests/hardware/programs/stages.h"

#include <sys/mman.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <stdexcept>

namespace calrun::hardware {
namespace {

// Passes on what it caught when it ends, so that the log is complete even if the work throws.
class Capture {
 public:
  explicit Capture(int descriptor) : descriptor_(descriptor), saved_(dup(descriptor)) { dup2(file_, descriptor); }
  Capture(const Capture&) = delete;
  Capture& operator=(const Capture&) = delete;
  ~Capture() {
    const std::string caught = text();
    dup2(saved_, descriptor_);
    close(saved_);
    close(file_);
    dprintf(descriptor_, "%s", caught.c_str());
  }

  std::string text() const {
    std::fflush(nullptr);
    std::string caught(lseek(file_, 0, SEEK_END), '\0');
    return pread(file_, caught.data(), caught.size(), 0) < 0 ? "" : caught;
  }

 private:
  int descriptor_;
  int saved_;
  int file_ = memfd_create("captured", MFD_CLOEXEC);
};

}  // namespace

void stage(const char* name) { std::printf("stage: %s\n", name); }

void require(bool condition, const std::string& complaint) {
  if (!condition) throw std::runtime_error(complaint);
}

size_t memory_limit() {
  const char* gibibytes = std::getenv("CAL_MEMORY_LIMIT");
  return gibibytes != nullptr ? std::strtoull(gibibytes, nullptr, 10) << 30 : 0;
}

void require_output(int descriptor, const std::string& text, const std::function<void()>& work) {
  const Capture capture(descriptor);
  work();
  require(capture.text().find(text) != std::string::npos, "the kernel's text did not come");
}

int run_stages(void (*stages)()) {
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  try {
    stages();
    stage("exit");
    return 0;
  } catch (const std::exception& error) {
    std::printf("failed: %s\n", error.what());
    report_own_context();
    return 1;
  }
}

}  // namespace calrun::hardware
