#pragma once

#include <algorithm>
#include <array>
#include <optional>

#include "protocol/level_zero/api.h"

namespace calrun::level_zero {

// Nothing for a video or three-channel format.
inline std::optional<size_t> pixel_size(ze_image_format_layout_t layout) {
  // By the layout's number, up to the first that is a video format.
  constexpr std::array<size_t, 14> kSizes = {1, 2, 4, 2, 4, 4, 8, 8, 16, 4, 4, 2, 2, 2};
  return static_cast<size_t>(layout) < kSizes.size() ? std::optional(kSizes[layout]) : std::nullopt;
}

// A depth of zero means two dimensions.
inline size_t bytes_in(const ze_copy_region_t* region) {
  return size_t{region->width} * region->height * std::max(region->depth, 1U);
}

inline ze_image_region_t whole_of(const ze_image_desc_t& image) {
  const auto width = static_cast<uint32_t>(image.width);
  switch (image.type) {
    case ZE_IMAGE_TYPE_1DARRAY:
      return {0, 0, 0, width, image.arraylevels, 1};
    case ZE_IMAGE_TYPE_2D:
      return {0, 0, 0, width, image.height, 1};
    case ZE_IMAGE_TYPE_2DARRAY:
      return {0, 0, 0, width, image.height, image.arraylevels};
    case ZE_IMAGE_TYPE_3D:
      return {0, 0, 0, width, image.height, image.depth};
    default:
      return {0, 0, 0, width, 1, 1};
  }
}

// An estimate, without the driver's padding.
inline size_t bytes_of_image(const ze_image_desc_t& image) {
  const ze_image_region_t whole = whole_of(image);
  return size_t{whole.width} * whole.height * whole.depth * pixel_size(image.format.layout).value_or(1);
}

}  // namespace calrun::level_zero
