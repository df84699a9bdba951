#include "daemon/worker/own_addresses.h"

#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <sys/personality.h>
#include <algorithm>
#include <bit>
#include <cerrno>
#include <cstdint>
#include "protocol/base/files.h"
#include "protocol/base/mapped_ranges.h"

namespace calrun::worker {
namespace {

// How far apart processes' first mappings are, with the usual 28 and 32 random bits.
constexpr uint64_t kNarrowSpread = uint64_t{1} << 40;
constexpr uint64_t kWideSpread = uint64_t{1} << 44;
// For the deepest client's own mappings. With much more, a client under ThreadSanitizer could not map the worker's.
constexpr uint64_t kMargin = uint64_t{192} << 30;
constexpr size_t kLargestHole = size_t{2} << 20;
constexpr int kMostTries = 256;

std::vector<Pages> early_memory;

uint64_t gap_size(uint64_t depth) {
  for (const uint64_t spread : {kNarrowSpread, kWideSpread}) {
    if (depth < spread + kMargin) return spread + kMargin - depth;
  }
  // An unlimited stack has moved the whole range.
  return kNarrowSpread + kMargin;
}

void* reserve(size_t size) {
  return mmap(nullptr, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
}

}  // namespace

bool is_early_memory(uint64_t address) {
  const auto* byte = reinterpret_cast<const std::byte*>(address);
  const auto after = std::ranges::upper_bound(early_memory, byte, {}, &Pages::data);
  return after != early_memory.begin() && byte < after[-1].data() + after[-1].size();
}

bool has_random_addresses() {
  return (personality(UINT32_MAX) & ADDR_NO_RANDOMIZE) == 0 &&
         read_file("/proc/sys/kernel/randomize_va_space") != "0\n";
}

void move_away_from_clients_addresses() {
  for (const MappedRange& range : mapped_ranges()) {
    // Its address reads like a small negative number.
    if (range.name != "[vsyscall]") early_memory.push_back(range.pages);
  }
  rlimit limit{};
  if (getrlimit(RLIMIT_AS, &limit) != 0 || limit.rlim_cur != RLIM_INFINITY) return;
  // The main thread's variables are among the first mappings, and its stack is at the top.
  const auto first = reinterpret_cast<uintptr_t>(&errno);
  const void* gap = reserve(gap_size(std::bit_ceil(reinterpret_cast<uintptr_t>(&limit)) - first));
  if (gap == MAP_FAILED) return;

  const auto is_above_gap = [&](uintptr_t address) { return address > reinterpret_cast<uintptr_t>(gap); };
  // Small mappings would still go into the holes between the libraries.
  size_t size = kLargestHole;
  for (int tries = 0; tries < kMostTries && size >= static_cast<size_t>(getpagesize()); ++tries) {
    void* plug = reserve(size);
    if (plug == MAP_FAILED) return;
    if (is_above_gap(reinterpret_cast<uintptr_t>(plug)) == is_above_gap(first)) continue;
    munmap(plug, size);
    size /= 2;
  }
}

}  // namespace calrun::worker
