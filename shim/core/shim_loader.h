#pragma once

#include <pthread.h>

#include <atomic>

namespace calrun::shim {

// For an API's front: loads the shim that lies beside it, and returns what the shim's function `getter` returns.
// Null, after one line on stderr, if that fails. Null too inside a worker, which must reach the vendor's driver.
const void* load_shim_table(const char* getter);

template <class Table>
[[gnu::noinline, gnu::cold]] const Table* load_once(std::atomic<const Table*>& table, const char* getter) {
  static pthread_mutex_t loading = PTHREAD_MUTEX_INITIALIZER;
  static bool has_tried = false;
  pthread_mutex_lock(&loading);
  if (!has_tried) table = static_cast<const Table*>(load_shim_table(getter));
  has_tried = true;
  pthread_mutex_unlock(&loading);
  return table;
}

template <class Table>
inline std::atomic<const Table*> loaded_table;

// Loads the table on first use. It needs no constructor and nothing of libstdc++.
template <class Table>
const Table* shim_table(const char* getter) {
  const Table* loaded = loaded_table<Table>.load(std::memory_order_acquire);
  return loaded != nullptr ? loaded : load_once(loaded_table<Table>, getter);
}

// UCX learns of allocations by putting a jump of up to 14 bytes in place of a function's first instructions, which it
// runs elsewhere. It knows only a few kinds, and these are of one.
[[gnu::always_inline]] inline void leave_room_for_patch() {
#ifdef __x86_64__
  asm volatile("mov $0, %%eax; mov $0, %%eax; mov $0, %%eax" : : : "eax", "memory");
#endif
}

}  // namespace calrun::shim
