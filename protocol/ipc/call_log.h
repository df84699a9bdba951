#pragma once

// Where a process records its API calls for `--trace` and `--summary`. It is a memfd that the launcher has too, so it
// needs no exit handler and survives a crash. The launcher checks what it reads.

#include <array>
#include <atomic>
#include <cstdint>

namespace calrun {

// The socket to which a process sends its log.
inline constexpr const char* kCallLogVariable = "CAL_INTERNAL_CALL_LOG";
// Set if each call is wanted, and not only the totals.
inline constexpr const char* kTraceVariable = "CAL_INTERNAL_TRACE";

struct CallLog {
  struct Function {
    std::atomic<uintptr_t> key;  // 0 while the slot is free.
    std::array<char, 64> name;
    std::atomic<uint64_t> calls;
    std::atomic<uint64_t> nanoseconds;
    std::atomic<uint64_t> round_trips;
  };
  struct Kernel {
    std::array<char, 1000> name;
    std::atomic<uint64_t> calls;
    std::atomic<uint64_t> nanoseconds;
    std::atomic<uint64_t> round_trips;
  };
  struct Call {
    uint64_t start;  // Nanoseconds of the steady clock.
    uint64_t nanoseconds;
    int32_t thread;
    uint16_t round_trips;
    uint16_t kernel;                 // Its slot plus one, or 0.
    std::atomic<uint16_t> function;  // Its slot plus one. It is written last.
  };

  int32_t pid;
  int32_t rank;
  std::atomic<uint32_t> direct_apis;  // A bit for each.
  std::array<char, 256> command;
  std::atomic<uint64_t> traced_calls;  // Also those that found no room.
  std::array<Function, 2039> functions;
  std::atomic<uint32_t> named_kernels;  // Raised once the next name is there.
  std::array<Kernel, 8192> kernels;
  std::array<Call, size_t{1} << 22> calls;
};

}  // namespace calrun
