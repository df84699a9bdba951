#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

namespace calrun::level_zero {

struct MaskEntry {
  uint64_t device;
  std::optional<uint64_t> tile;
};

// Nothing if the mask hides nothing. An entry that is well formed and can name no device is left out.
// Throws Error for one that is not well formed, naming it.
std::optional<std::vector<MaskEntry>> parse_affinity_mask(std::string_view mask);

// A root device as a client sees it: a card with all its tiles, or one tile.
struct VisibleDevice {
  size_t card;
  std::optional<size_t> tile;
  bool operator==(const VisibleDevice&) const = default;
};

// `tiles` has the number for each card, in the cards' order. The mask's own order does not count.
std::vector<VisibleDevice> visible_devices(const std::vector<size_t>& tiles, bool is_flat, std::string_view mask);

}  // namespace calrun::level_zero
