#include "daemon/worker_malloc.h"

#include <dlfcn.h>
#include <malloc.h>

#include <bit>
#include <cstdlib>
#include <cstring>

#include "daemon/worker/spare_blocks.h"

namespace calrun::worker {
namespace {

// The C library's, or those of an allocator that the user has preloaded.
struct NextHeap {
  decltype(&::malloc) malloc;
  decltype(&::calloc) calloc;
  decltype(&::posix_memalign) posix_memalign;
  decltype(&::aligned_alloc) aligned_alloc;
  decltype(&::memalign) memalign;
  decltype(&::realloc) realloc;
  decltype(&::valloc) valloc;
  decltype(&::pvalloc) pvalloc;
  decltype(&::malloc_usable_size) usable_size;
  decltype(&::free) free;
};

constinit NextHeap next_heap{};

template <class Function>
void find_next(Function*& function, const char* name) {
  function = reinterpret_cast<Function*>(dlsym(RTLD_NEXT, name));
}

[[gnu::noinline]] void find_heap() {
  // Before glibc 2.34, dlsym calls calloc, and does without if that fails.
  next_heap.calloc = [](size_t, size_t) noexcept -> void* { return nullptr; };
  find_next(next_heap.malloc, "malloc");
  find_next(next_heap.calloc, "calloc");
  find_next(next_heap.posix_memalign, "posix_memalign");
  find_next(next_heap.aligned_alloc, "aligned_alloc");
  find_next(next_heap.memalign, "memalign");
  find_next(next_heap.realloc, "realloc");
  find_next(next_heap.valloc, "valloc");
  find_next(next_heap.pvalloc, "pvalloc");
  find_next(next_heap.usable_size, "malloc_usable_size");
  find_next(next_heap.free, "free");
}

// The first call comes before main, and so before there are threads.
const NextHeap& heap() {
  if (next_heap.calloc == nullptr) [[unlikely]]
    find_heap();
  return next_heap;
}

template <class Function>
const void* library_of(Function* function) {
  Dl_info found{};
  dladdr(reinterpret_cast<const void*>(function), &found);
  return found.dli_fbase;
}

constinit bool reuses_blocks = false;

// Null if the request is for the heap to serve or to refuse.
void* reuse_aligned(size_t alignment, size_t size) {
  if (!reuses_blocks || !std::has_single_bit(alignment) || alignment < sizeof(void*) ||
      alignment > spare_blocks::kAlignment || size > spare_blocks::kLargest) {
    return nullptr;
  }
  if (alignment <= alignof(std::max_align_t)) return spare_blocks::take(size);
  void* block = spare_blocks::take(size, true);
  // With less alignment it would not come back as this kind.
  return block != nullptr ? block : heap().memalign(spare_blocks::kAlignment, size);
}

}  // namespace

void reuse_small_blocks() {
  // An allocator that lacks this query would have glibc's answer for its blocks.
  if (library_of(heap().usable_size) != library_of(heap().free)) return;
  spare_blocks::start(heap().free);
  reuses_blocks = true;
}

}  // namespace calrun::worker

#pragma GCC visibility push(default)
extern "C" {

using namespace calrun::worker;

void* malloc(size_t size) noexcept {
  void* block = reuses_blocks ? spare_blocks::take(size) : nullptr;
  return block != nullptr ? block : heap().malloc(size);
}

void* calloc(size_t count, size_t size) noexcept {
  size_t total = 0;
  void* block = reuses_blocks && !__builtin_mul_overflow(count, size, &total) ? spare_blocks::take(total) : nullptr;
  return block != nullptr ? std::memset(block, 0, total) : heap().calloc(count, size);
}

int posix_memalign(void** result, size_t alignment, size_t size) noexcept {
  void* block = reuse_aligned(alignment, size);
  if (block == nullptr) return heap().posix_memalign(result, alignment, size);
  *result = block;
  return 0;
}

void* aligned_alloc(size_t alignment, size_t size) noexcept {
  void* block = reuse_aligned(alignment, size);
  return block != nullptr ? block : heap().aligned_alloc(alignment, size);
}

void* memalign(size_t alignment, size_t size) noexcept {
  void* block = reuse_aligned(alignment, size);
  return block != nullptr ? block : heap().memalign(alignment, size);
}

void free(void* block) noexcept {
  if (block == nullptr) return;
  if (!reuses_blocks || !spare_blocks::keep(block, heap().usable_size(block))) heap().free(block);
}

// Left alone, these could reach another heap than the rest: dlsym does not find the functions of libc_malloc_debug.
void* realloc(void* block, size_t size) noexcept { return heap().realloc(block, size); }
void* valloc(size_t size) noexcept { return heap().valloc(size); }
void* pvalloc(size_t size) noexcept { return heap().pvalloc(size); }
size_t malloc_usable_size(void* block) noexcept { return heap().usable_size(block); }
}
#pragma GCC visibility pop
