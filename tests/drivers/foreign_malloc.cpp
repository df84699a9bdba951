// An allocator to preload. It has no malloc_usable_size, and glibc's crashes on its blocks.

#include <sys/mman.h>

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <cstring>

namespace {

struct Header {
  size_t size;
  // Where glibc has the distance to the next block.
  size_t decoy = size_t{1} << 62;
};

std::byte* arena() {
  static void* const start =
      mmap(nullptr, size_t{16} << 30, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  return static_cast<std::byte*>(start);
}

// Nothing is used twice, so all of it is zero.
void* allocate(size_t size, size_t alignment = sizeof(Header)) {
  static std::atomic<size_t> used{0};
  alignment = std::max(alignment, sizeof(Header));
  std::byte* block = arena() + used.fetch_add(sizeof(Header) + alignment + size) + sizeof(Header);
  block += -reinterpret_cast<uintptr_t>(block) % alignment;
  reinterpret_cast<Header*>(block)[-1] = {size};
  return block;
}

}  // namespace

extern "C" {

void* malloc(size_t size) noexcept { return allocate(size); }
void* calloc(size_t count, size_t size) noexcept { return allocate(count * size); }
void* memalign(size_t alignment, size_t size) noexcept { return allocate(size, alignment); }
void* aligned_alloc(size_t alignment, size_t size) noexcept { return allocate(size, alignment); }
void free(void* /*block*/) noexcept {}

int posix_memalign(void** result, size_t alignment, size_t size) noexcept {
  *result = allocate(size, alignment);
  return 0;
}

void* realloc(void* block, size_t size) noexcept {
  if (block == nullptr) return allocate(size);
  return std::memcpy(allocate(size), block, std::min(size, static_cast<Header*>(block)[-1].size));
}
}
