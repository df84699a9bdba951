#pragma once

// The API takes code without a size, so the size comes from the code's own headers.

#include <cstdint>
#include <optional>

#include "protocol/ipc/wire.h"

namespace calrun::cuda {

inline constexpr uint32_t kFatbinMagic = 0xBA55ED50;

// What nvcc puts around a fat binary.
struct FatbinWrapper {
  static constexpr uint32_t kMagic = 0x466243B1;
  uint32_t magic = kMagic;
  uint32_t version;
  const void* fatbin;
  // In version 2, the fat binaries that it was linked from, and then null.
  const void* const* parts;
};

struct FatbinHeader {
  uint32_t magic;
  uint16_t version;
  uint16_t header_size;
  uint64_t entries_size;
};

// Of a fat binary, a cubin, or PTX with its NUL. Nothing if it claims more than `limit`, beyond which nothing is read.
std::optional<size_t> image_size(const void* image, size_t limit = SIZE_MAX);

}  // namespace calrun::cuda
