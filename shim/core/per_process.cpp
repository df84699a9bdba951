#include "shim/core/per_process.h"

#include <sys/mman.h>

#include "protocol/base/error.h"

namespace calrun::shim {

void* allocate_wiped_on_fork(size_t size) {
  void* memory = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) throw std::bad_alloc();
  if (madvise(memory, size, MADV_WIPEONFORK) != 0) {
    munmap(memory, size);
    throw Error("the kernel lacks MADV_WIPEONFORK; calrun needs Linux 4.14 or later");
  }
  return memory;
}

// They follow pointers from static variables and the heap, but not from pages that we map.
void show_to_leak_checkers(const void* object) {
  struct Link {
    const void* object;
    const Link* earlier;
  };
  static std::atomic<const Link*> newest{nullptr};
  auto* link = new Link{object, nullptr};
  link->earlier = newest.exchange(link);
}

}  // namespace calrun::shim
