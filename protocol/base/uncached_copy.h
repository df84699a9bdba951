#pragma once

#include <cstddef>

namespace calrun {

inline constexpr size_t kTooLargeToCache = size_t{16} << 20;

// Like memcpy, but the target is not read into the caches first. The C library does so only for a single copy
// above its own threshold, which is usually more than a chunk.
void copy_past_caches(std::byte* target, const std::byte* source, size_t size);

}  // namespace calrun
