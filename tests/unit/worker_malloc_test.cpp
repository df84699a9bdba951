// A program of its own, because it has the worker's malloc.

#include "daemon/worker_malloc.h"

#include <dlfcn.h>
#include <gtest/gtest.h>
#include <malloc.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <set>
#include <thread>
#include <vector>

namespace calrun::worker {
namespace {

class WorkerMalloc : public testing::Test {
 protected:
  void SetUp() override { reuse_small_blocks(); }

  // Leaves plenty of spare blocks that are not zero.
  static std::vector<void*> soil(size_t size) {
    std::vector<void*> blocks(200);
    for (void*& block : blocks) block = std::memset(malloc(size), 0xff, size);
    for (void* block : blocks) free(block);
    return blocks;
  }

  // As a library that was loaded with RTLD_DEEPBIND finds it.
  template <class Function>
  static Function* glibcs(Function* ours, const char* name) {
    auto* theirs = reinterpret_cast<Function*>(dlsym(dlopen("libc.so.6", RTLD_NOW), name));
    EXPECT_NE(theirs, ours);
    return theirs;
  }
};

TEST_F(WorkerMalloc, LibrariesGetBlocksThatAnotherThreadHasFreed) {
  const std::vector<void*> freed = soil(600);
  const auto as_libraries_find_it = reinterpret_cast<decltype(&malloc)>(dlsym(RTLD_DEFAULT, "malloc"));
  // glibc would serve the new thread from an arena of its own.
  std::jthread([&] { EXPECT_EQ(std::ranges::count(freed, as_libraries_find_it(600)), 1); });
}

TEST_F(WorkerMalloc, EveryBlockIsLargeEnoughAndCallocClearsIt) {
  for (size_t size = 1; size < 1100; ++size) {
    soil(size);
    char* block = static_cast<char*>(calloc(size, 1));
    EXPECT_GE(malloc_usable_size(block), size);
    EXPECT_EQ(std::count(block, block + size, 0), size);
    free(block);
  }
}

TEST_F(WorkerMalloc, EveryAlignmentIsKept) {
  for (size_t alignment = 8; alignment <= 4096; alignment *= 2) {
    for (const size_t size : {0, 8, 128, 384, 1032, 2000}) {
      soil(size);
      std::set<void*> blocks;
      for (int i = 0; i < 50; ++i) {
        void* block = nullptr;
        ASSERT_EQ(posix_memalign(&block, alignment, size), 0);
        blocks.insert({block, aligned_alloc(alignment, size), memalign(alignment, size)});
      }
      ASSERT_EQ(blocks.size(), 150U);
      for (void* block : blocks) {
        ASSERT_EQ(reinterpret_cast<uintptr_t>(block) % alignment, 0U);
        ASSERT_GE(malloc_usable_size(block), size);
        free(block);
      }
    }
  }
}

TEST_F(WorkerMalloc, BadRequestsFailAsInGlibc) {
  soil(16);
  void* block = nullptr;
  for (const size_t alignment : {0, 4, 24}) EXPECT_EQ(posix_memalign(&block, alignment, 16), EINVAL);
  // Times two, this wraps round to 16.
  const volatile size_t count = SIZE_MAX / 2 + 9;
  EXPECT_EQ(block = calloc(count, 2), nullptr);
  free(block);
}

TEST_F(WorkerMalloc, BlocksMayComeFromGlibcAndGoToIt) {
  for (size_t size = 1; size < 1100; size += 7) {
    soil(size);
    free(glibcs(malloc, "malloc")(size));
    char* grown = static_cast<char*>(glibcs(realloc, "realloc")(std::memset(malloc(size), 7, size), 2000));
    EXPECT_EQ(std::count(grown, grown + size, 7), size);
    free(grown);
    glibcs(free, "free")(malloc(size));
  }
}

TEST_F(WorkerMalloc, ASecondFreeEndsTheWorker) {
  void (*volatile release)(void*) = free;
  void* block = malloc(900);
  // NOLINTNEXTLINE(clang-analyzer-unix.Malloc): the fault under test
  EXPECT_DEATH((release(block), release(block)), "freed twice");
  release(block);
}

}  // namespace
}  // namespace calrun::worker
