#pragma once

#include <sys/stat.h>

#include <array>
#include <cstdint>

#include "protocol/level_zero/api.h"

namespace calrun::level_zero {

// Memory in parts has a handle for each tile. External memory is a descriptor alone.
enum class IpcKind : uint32_t { kMemory, kMemoryInParts, kEventPool, kExternalMemory };
inline constexpr size_t kMostParts = 64;

// An IPC handle of either type. MPI libraries pass the descriptor to the other process, and put its new number here.
struct IpcHandle {
  // The low bits of its file's inode number, or 0 if it is closed.
  static uint32_t identity_of(int descriptor) {
    struct stat facts {};
    return fstat(descriptor, &facts) == 0 ? static_cast<uint32_t>(facts.st_ino) | 1U << 31 : 0;
  }
  // Otherwise the number is another process's, or the program has closed it.
  bool has_its_file() const { return identity != 0 && identity == identity_of(descriptor); }

  int32_t descriptor = -1;
  // The driver leaves this zero, and so does a program that makes a handle from a descriptor.
  uint32_t identity = 0;
  std::array<std::byte, ZE_MAX_IPC_HANDLE_SIZE - 8> rest{};
};

}  // namespace calrun::level_zero
