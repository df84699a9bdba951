#include "protocol/base/uncached_copy.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <vector>

namespace calrun {
namespace {

TEST(UncachedCopy, WritesJustItsBytesAtAnyAlignment) {
  std::vector<std::byte> source(2000);
  for (size_t i = 0; i < source.size(); ++i) source[i] = static_cast<std::byte>(1 + i % 251);
  for (size_t offset = 0; offset <= 64; ++offset) {
    for (const size_t size : {0, 1, 63, 64, 255, 256, 257, 320, 1999}) {
      std::vector<std::byte> expected(2100);
      std::vector<std::byte> target = expected;
      std::copy_n(&source[1], size, &expected[offset]);
      copy_past_caches(&target[offset], &source[1], size);
      ASSERT_EQ(target, expected) << size << " bytes at " << offset;
    }
  }
}

}  // namespace
}  // namespace calrun
