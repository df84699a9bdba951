#pragma once

// Small blocks of the heap, kept for use again. Drivers allocate for each command on the thread that queues it, and
// free on their own threads, which glibc does under a lock that both then fight for. Here blocks go back in batches.
//
// Every block is the heap's own, so any code may also free or resize it there. That rules out tcmalloc and its like:
// Intel's drivers load libraries with RTLD_DEEPBIND, and those hand every pointer to glibc.
//
// Nothing here allocates or waits, so it also works after a fork.

#include <cstddef>

namespace calrun::worker::spare_blocks {

// The greatest that take() knows.
inline constexpr size_t kAlignment = 128;
inline constexpr size_t kLargest = 1032;
// Beyond this, the batches that no thread has taken go back to the heap.
inline constexpr size_t kMostSharedBytes = size_t{4} << 20;

// Until then nothing is kept. Call it before there are threads. `release` gives a block back to the heap.
void start(void (*release)(void*));
// Null if there is none.
void* take(size_t size, bool is_aligned = false);
// False if the caller is to free it. Only threads that have called take() keep any. Aborts at a block that is kept
// already, as glibc would.
bool keep(void* block, size_t usable_size);
// Leaves only the few that each thread has at hand.
void release_shared();

}  // namespace calrun::worker::spare_blocks
