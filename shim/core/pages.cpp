#include "shim/core/pages.h"

#include <sys/mman.h>
#include <sys/sysinfo.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>

#include "protocol/base/error.h"
#include "protocol/base/rounding.h"
#include "protocol/base/text.h"

namespace calrun::shim {
namespace {

Pages pages_between(uintptr_t start, uintptr_t end) {
  return {reinterpret_cast<std::byte*>(start), end - std::min(start, end)};
}

}  // namespace

bool is_of_segment(const MappedRange& range) { return range.name.starts_with(text("/memfd:{}", kSegmentName)); }

Pages pages_around(std::span<std::byte> bytes) {
  const auto start = reinterpret_cast<uintptr_t>(bytes.data());
  const uintptr_t page = getpagesize();
  return pages_between(start / page * page, rounded_up(start + bytes.size(), page));
}

Pages pages_within(std::span<std::byte> bytes) {
  const auto start = reinterpret_cast<uintptr_t>(bytes.data());
  const uintptr_t page = getpagesize();
  return pages_between(rounded_up(start, page), (start + bytes.size()) / page * page);
}

Pages private_copy_of(const MappedRange& shared) {
  const size_t size = shared.pages.size();
  const size_t page = getpagesize();
  // To read a page that was never touched would allocate it. One that is swapped out looks the same.
  std::vector<unsigned char> is_there(size / page);
  struct sysinfo system {};
  if (sysinfo(&system) != 0 || system.freeswap != system.totalswap ||
      mincore(shared.pages.data(), size, is_there.data()) != 0)
    std::ranges::fill(is_there, 1);

  void* copy = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (copy == MAP_FAILED) throw_errno("cannot copy shared pages");
  if ((shared.protection & PROT_READ) == 0) mprotect(shared.pages.data(), size, PROT_READ);
  for (auto run = is_there.begin(); (run = std::find(run, is_there.end(), 1)) != is_there.end();) {
    const auto end = std::find(run, is_there.end(), 0);
    const size_t at = (run - is_there.begin()) * page;
    // A hint: one call is cheaper than a fault for each page.
    constexpr int kPopulateForWriting = 23;
    madvise(static_cast<std::byte*>(copy) + at, (end - run) * page, kPopulateForWriting);
    std::memcpy(static_cast<std::byte*>(copy) + at, &shared.pages[at], (end - run) * page);
    run = end;
  }
  if ((shared.protection & PROT_READ) == 0) mprotect(shared.pages.data(), size, shared.protection);
  mprotect(copy, size, shared.protection);
  return {static_cast<std::byte*>(copy), size};
}

bool move_pages(Pages pages, std::byte* to) {
  if (mremap(pages.data(), pages.size(), pages.size(), MREMAP_MAYMOVE | MREMAP_FIXED, to) != MAP_FAILED) return true;
  munmap(pages.data(), pages.size());
  return false;
}

}  // namespace calrun::shim
