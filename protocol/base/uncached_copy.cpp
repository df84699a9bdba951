#include "protocol/base/uncached_copy.h"

#include <algorithm>
#include <cstdint>
#include <cstring>

#ifdef __SSE2__
#include <emmintrin.h>
#endif

#include "protocol/ipc/shared_layout.h"

namespace calrun {

void copy_past_caches(std::byte* target, const std::byte* source, size_t size) {
  size_t done = 0;
#ifdef __SSE2__
  done = std::min(size, -reinterpret_cast<uintptr_t>(target) % kCacheLine);
  std::memcpy(target, source, done);
  // All the registers are filled first: a load stalls behind such a store to the same place in another page.
  constexpr size_t kRegisters = 16;
  __m128i block[kRegisters];  // NOLINT(modernize-avoid-c-arrays): a template would drop the type's attributes
  for (; size - done >= sizeof block; done += sizeof block) {
    const auto* from = reinterpret_cast<const __m128i*>(source + done);
    auto* to = reinterpret_cast<__m128i*>(target + done);
#pragma GCC unroll 16
    for (size_t i = 0; i < kRegisters; ++i) block[i] = _mm_loadu_si128(from + i);
#pragma GCC unroll 16
    for (size_t i = 0; i < kRegisters; ++i) _mm_stream_si128(to + i, block[i]);
  }
  // These stores are not otherwise ordered before the one that says the transfer is done.
  _mm_sfence();
#endif
  std::memcpy(target + done, source + done, size - done);
}

}  // namespace calrun
