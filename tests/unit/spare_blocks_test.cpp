#include "daemon/worker/spare_blocks.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <cstring>
#include <mutex>
#include <thread>
#include <vector>

namespace calrun::worker::spare_blocks {
namespace {

// Blocks that have come from the heap and have not gone back.
std::atomic<ptrdiff_t> out_of_heap{0};

void free_counted(void* block) {
  --out_of_heap;
  std::free(block);
}

void* take_or_allocate(size_t size) {
  if (void* block = take(size)) return block;
  ++out_of_heap;
  return std::calloc(1, size);
}

void keep_or_free(void* block, size_t size) {
  if (!keep(block, size)) free_counted(block);
}

class SpareBlocks : public testing::Test {
 protected:
  void SetUp() override { start(free_counted); }
  void TearDown() override {
    release_shared();
    EXPECT_EQ(out_of_heap, 0);
  }

  static void pass_through_a_thread(size_t count, size_t size) {
    std::jthread([&] {
      std::vector<void*> blocks(count);
      for (void*& block : blocks) block = take_or_allocate(size);
      for (void* block : blocks) keep_or_free(block, size);
    });
  }
};

TEST_F(SpareBlocks, ServeNoRequestThatIsLargerThanTheyAre) {
  for (const size_t size : {1, 23, 24, 25, 39, 40, 100, 1031, 1032, 1033}) {
    std::jthread([&] {
      void* block = take_or_allocate(size);
      const bool is_aligned = reinterpret_cast<uintptr_t>(block) % kAlignment == 0;
      keep_or_free(block, size);
      for (size_t wanted = size + 1; wanted < 2 * kLargest; ++wanted)
        ASSERT_EQ(take(wanted, is_aligned), nullptr) << wanted << " from " << size;
      for (size_t wanted = 0; wanted <= size; ++wanted) ASSERT_EQ(take(wanted, !is_aligned), nullptr);
    });
  }
}

TEST_F(SpareBlocks, GoFromTheThreadThatFreesToAnother) {
  pass_through_a_thread(1000, 40);
  std::jthread([] {
    size_t count = 0;
    for (; void* block = take(40); ++count) free_counted(block);
    EXPECT_GT(count, 500U);
  });
}

TEST_F(SpareBlocks, AreNotKeptWithoutLimit) {
  pass_through_a_thread(3 * kMostSharedBytes / kLargest, kLargest);
  EXPECT_LT(out_of_heap * kLargest, kMostSharedBytes + 8192);
}

TEST_F(SpareBlocks, AreNotKeptByAThreadThatMayBeEnding) {
  std::jthread([] {
    void* block = std::calloc(1, 40);
    EXPECT_FALSE(keep(block, 40));
    std::free(block);
  });
}

TEST_F(SpareBlocks, NeverHaveTwoOwners) {
  constexpr size_t kSize = 56;
  std::mutex mutex;
  std::vector<char*> passed_on;
  const auto churn = [&](char own) {
    for (int round = 0; round < 200; ++round) {
      std::vector<char*> blocks(1 + round * own % 150);
      for (char*& block : blocks) block = static_cast<char*>(std::memset(take_or_allocate(kSize), own, kSize));
      if (round % 16 == 0) release_shared();
      for (char* block : blocks) ASSERT_EQ(std::count(block, block + kSize, own), kSize);
      {
        const std::lock_guard lock(mutex);
        blocks.swap(passed_on);
      }
      for (char* block : blocks) keep_or_free(block, kSize);
    }
  };
  std::vector<std::jthread> threads;
  for (const char own : {3, 5, 7, 11}) threads.emplace_back(churn, own);
  threads.clear();
  for (char* block : passed_on) free_counted(block);
}

}  // namespace
}  // namespace calrun::worker::spare_blocks
