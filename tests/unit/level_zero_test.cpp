#include <gtest/gtest.h>

#include <array>

#include "protocol/base/error.h"
#include "protocol/level_zero/affinity_mask.h"

namespace calrun::level_zero {
namespace {

// Of cards A and B, with two tiles each.
std::string shown(std::string_view mask, bool is_flat) {
  std::string names;
  for (const auto& [card, tile] : visible_devices({2, 2}, is_flat, mask)) {
    names += (names.empty() ? "" : " ") + std::string(1, static_cast<char>('A' + card)) +
             (tile ? std::to_string(*tile) : "");
  }
  return names;
}

TEST(AffinityMask, TheHierarchyComesFirstAndTheMasksOrderDoesNotCount) {
  const std::vector<std::array<std::string, 3>> cases = {
      {"", "A B", "A0 A1 B0 B1"}, {"0,0", "A", "A0"},       {"0,7", "A", "A0"},       {"0,0.1", "A", "A0"},
      {"1", "B", "A1"},           {"1,0", "A B", "A0 A1"},  {"0, 1", "A B", "A0 A1"}, {"2", "", "B0"},
      {"0.1", "A1", ""},          {"1.1,0.0", "A0 B1", ""}, {"0.5", "", ""},          {"-1", "", ""},
  };
  for (const auto& [mask, composite, flat] : cases) {
    EXPECT_EQ(shown(mask, false), composite) << mask;
    EXPECT_EQ(shown(mask, true), flat) << mask;
  }
}

TEST(AffinityMask, AnEntryThatIsNoNumberIsAnError) {
  for (const char* mask : {"abc", ",1", "0.0.0.0", "1.", "99999999999999999999999"})
    EXPECT_THROW(shown(mask, false), Error) << mask;
}

}  // namespace
}  // namespace calrun::level_zero
