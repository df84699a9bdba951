#pragma once

#include <mutex>
#include <string>

namespace calrun::worker::opencl {

// Gives the calling thread a client's working directory, where a compiler looks for included files.
// For a thread that ends afterwards.
class WorkingDirectory {
 public:
  explicit WorkingDirectory(const std::string& path);
  WorkingDirectory(const WorkingDirectory&) = delete;
  WorkingDirectory& operator=(const WorkingDirectory&) = delete;
  ~WorkingDirectory();

 private:
  std::unique_lock<std::mutex> process_lock_;
};

}  // namespace calrun::worker::opencl
