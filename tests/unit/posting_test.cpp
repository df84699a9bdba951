// What lets the shim post a call without asking or locking.

#include <gtest/gtest.h>

#include <set>

#include "shim/core/recent.h"
#include "shim/core/validation_keys.h"

namespace calrun::shim {
namespace {

TEST(ValidationKeys, DifferForAnyTwoBitsOfAnyLength) {
  std::set<uint64_t> digests;
  size_t made = 0;
  for (size_t size = 0; size <= 33; ++size) {
    // The bit past the end stands for none.
    for (size_t first = 0; first <= 8 * size; ++first) {
      for (size_t second = std::min(first + 1, 8 * size); second <= 8 * size; ++second, ++made) {
        std::vector<std::byte> bytes(size + 1);
        for (const size_t bit : {first, second}) bytes[bit / 8] |= std::byte{1} << bit % 8;
        digests.insert(ValidationKey().add(Bytes(bytes).first(size)).digest());
      }
    }
  }
  EXPECT_EQ(digests.size(), made);
}

TEST(ValidationKeys, DifferForAnyTwoPairsOfSmallValues) {
  constexpr uint64_t kValues = 300;
  std::set<uint64_t> digests;
  for (uint64_t pair = 0; pair < kValues * kValues; ++pair)
    digests.insert(ValidationKey().add(pair / kValues, pair % kValues).digest());
  EXPECT_EQ(digests.size(), kValues * kValues);
}

TEST(RecentFinds, LastUntilTheTableChangesAndAreNeverNull) {
  Recent<int> recent;
  const std::array<char, 1000> keys{};
  const auto get = [&](size_t key, uint64_t version, int in_table) {
    return recent.get(&keys.at(key), version, [&] { return in_table; });
  };
  EXPECT_EQ(get(0, 0, 0), 0);
  EXPECT_EQ(get(0, 0, 1), 1);
  EXPECT_EQ(get(0, 0, 2), 1);
  EXPECT_EQ(get(0, 1, 3), 3);
  for (int key = 1; key < 1000; ++key) EXPECT_EQ(get(key, 1, -key), -key);
}

}  // namespace
}  // namespace calrun::shim
