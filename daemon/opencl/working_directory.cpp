#include "daemon/opencl/working_directory.h"

#include <sched.h>
#include <unistd.h>

#include "protocol/base/error.h"
#include "protocol/base/log.h"

namespace calrun::worker::opencl {
namespace {

void enter(const std::string& path) {
  if (chdir(path.c_str()) != 0) log::debug("cannot build in '{}': {}", path, describe_errno());
}

}  // namespace

WorkingDirectory::WorkingDirectory(const std::string& path) {
  // Container sandboxes often forbid unshare. One build at a time then has the whole process's directory.
  static std::mutex process_directory;
  if (unshare(CLONE_FS) != 0) process_lock_ = std::unique_lock(process_directory);
  enter(path);
}

WorkingDirectory::~WorkingDirectory() { enter("/"); }

}  // namespace calrun::worker::opencl
