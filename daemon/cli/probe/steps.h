#pragma once

// What is asked of a device, in the same way for each API.

#include <atomic>
#include <functional>
#include <span>
#include <string>

namespace calrun::probe {

inline constexpr int kAnswer = 42;
// More than staging's slots hold, and no multiple of a chunk.
inline constexpr size_t kTestInts = (size_t{9} << 18) + 123;

// A queue, a kernel and a buffer of kTestInts on one device. Each throws Error.
struct Bench {
  // These two return when the data has moved.
  std::function<void(std::span<const int>)> upload;
  std::function<void(std::span<int>)> download;
  // The kernel stores kAnswer in the first int.
  std::function<void()> launch;
  std::function<void()> wait;
  // Has that set after what is queued. Empty if the API has no callbacks.
  std::function<void(std::atomic<bool>&)> call_back;
};

// `begin` gets each step's name. Throws Error.
void run_steps(const Bench& bench, const std::function<void(const char*)>& begin);

}  // namespace calrun::probe
