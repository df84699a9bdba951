#include "protocol/level_zero/affinity_mask.h"

#include <algorithm>
#include <set>

#include "protocol/base/error.h"
#include "protocol/base/text.h"

namespace calrun::level_zero {
namespace {

std::vector<std::string_view> pieces_of(std::string_view list, char separator) {
  std::vector<std::string_view> pieces;
  for (size_t start = 0; start <= list.size(); start += pieces.back().size() + 1) {
    pieces.push_back(list.substr(start, list.find(separator, start) - start));
  }
  return pieces;
}

}  // namespace

std::optional<std::vector<MaskEntry>> parse_affinity_mask(std::string_view mask) {
  if (trim(mask).empty() || trim(mask) == "default") return std::nullopt;
  if (mask.ends_with(',')) mask.remove_suffix(1);
  std::vector<MaskEntry> entries;
  for (const std::string_view entry : pieces_of(mask, ',')) {
    std::vector<uint64_t> numbers;
    const std::vector<std::string_view> parts = pieces_of(trim(entry), '.');
    for (const std::string_view part : parts) {
      const std::optional<uint64_t> number = parse_unsigned(part.starts_with('-') ? part.substr(1) : part);
      if (!number || parts.size() > 2) {
        throw Error(text("ZE_AFFINITY_MASK='{}' has the entry '{}', which is not DEVICE or DEVICE.TILE", mask, entry));
      }
      if (!part.starts_with('-')) numbers.push_back(*number);
    }
    if (numbers.size() != parts.size()) continue;
    entries.push_back({numbers[0], numbers.size() == 2 ? std::optional(numbers[1]) : std::nullopt});
  }
  return entries;
}

std::vector<VisibleDevice> visible_devices(const std::vector<size_t>& tiles, bool is_flat, std::string_view mask) {
  std::vector<VisibleDevice> all;
  for (size_t card = 0; card < tiles.size(); ++card) {
    if (!is_flat || tiles[card] == 0) all.push_back({card, std::nullopt});
    for (size_t tile = 0; is_flat && tile < tiles[card]; ++tile) all.push_back({card, tile});
  }
  const auto entries = parse_affinity_mask(mask);
  if (!entries) return all;
  std::vector<VisibleDevice> visible;
  for (size_t index = 0; index < all.size(); ++index) {
    bool is_whole = false;
    std::set<size_t> named_tiles;
    for (const auto& [device, tile] : *entries) {
      if (device != index || (tile && is_flat)) continue;
      // A card without tiles is its own tile 0.
      is_whole = is_whole || !tile || (*tile == 0 && tiles[index] == 0);
      if (tile && *tile < tiles[index]) named_tiles.insert(*tile);
    }
    if (is_whole || named_tiles.size() > 1) {
      visible.push_back(all[index]);
    } else if (!named_tiles.empty()) {
      visible.push_back({index, *named_tiles.begin()});
    }
  }
  return visible;
}

}  // namespace calrun::level_zero
