#pragma once

// Where calrun's parts lie, and how one starts another.

#include <string>
#include <vector>

#include "protocol/config/environment.h"

namespace calrun {

// A supervisor finds its listening socket here, and a worker its socket to the supervisor.
inline constexpr int kInheritedSocket = 3;
// A worker finds its WorkerCounters and the policy page here.
inline constexpr int kInheritedCounters = 4;
inline constexpr int kInheritedPolicy = 5;

// The directory of the running program, with links resolved. All paths derive from it, so calrun can be moved.
std::string program_directory();

// An argv or envp.
class StringArray {
 public:
  explicit StringArray(std::vector<std::string> strings);
  explicit StringArray(const Environment& environment);
  StringArray(const StringArray&) = delete;
  StringArray& operator=(const StringArray&) = delete;

  char* const* get() const { return pointers_.data(); }

 private:
  std::vector<std::string> strings_;
  std::vector<char*> pointers_;
};

// Points a standard stream at /dev/null.
void discard_stream(int stream);

}  // namespace calrun
