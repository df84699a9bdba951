// Keeps a client's commands to its own memory. Drivers do not check, and any other could be a neighbour's.

#include "daemon/level_zero/client.h"
#include "protocol/level_zero/image_layout.h"

namespace calrun::worker::level_zero {
namespace {

// From the base to just past the last byte. No 32-bit sizes can overflow this type.
size_t reach_of(__uint128_t row_bytes, __uint128_t rows, __uint128_t slices, size_t pitch, size_t slice_pitch) {
  const __uint128_t reach = (slices - 1) * slice_pitch + (rows - 1) * pitch + row_bytes;
  return static_cast<size_t>(std::min<__uint128_t>(reach, SIZE_MAX));
}

}  // namespace

void Client::check_address(const void* address_untrusted) {
  require(address_untrusted == nullptr || ranges.find(number_of(address_untrusted)) != nullptr);
}

void Client::check_bytes(const void* start_untrusted, size_t size) {
  for (uint64_t address = number_of(start_untrusted); size != 0;) {
    const Range* range = ranges.find(address);
    require(range != nullptr);
    const size_t here = std::min<size_t>(size, range->start + range->size - address);
    // A program may grow a buffer by reserving the addresses next to it.
    require(here == size || range->kind == Range::kReserved);
    address += here;
    size -= here;
  }
}

void Client::check_region(const void* base_untrusted, const ze_copy_region_t* region, size_t pitch,
                          size_t slice_pitch) {
  if (region->width == 0 || region->height == 0) return;
  // A depth of zero means two dimensions.
  const size_t slices = region->depth == 0 ? 1 : size_t{region->originZ} + region->depth;
  check_bytes(base_untrusted, reach_of(size_t{region->originX} + region->width,
                                       size_t{region->originY} + region->height, slices, pitch, slice_pitch));
}

void Client::check_pixels(const void* start_untrusted, ze_image_handle_t image, const ze_image_region_t* region,
                          size_t row_pitch, size_t slice_pitch) {
  const auto& description = ledger.state_of<ze_image_desc_t>(image);
  const ze_image_region_t part = region != nullptr ? *region : whole_of(description);
  const size_t row_bytes = part.width * pixel_size(description.format.layout).value_or(1);
  const size_t rows = std::max(part.height, 1U);
  if (row_pitch == 0) row_pitch = row_bytes;
  if (slice_pitch == 0) slice_pitch = reach_of(row_pitch, rows, 1, row_pitch, 0);
  check_bytes(start_untrusted, reach_of(row_bytes, rows, std::max(part.depth, 1U), row_pitch, slice_pitch));
}

void Client::check_timestamps(const void* start_untrusted, uint32_t count, const size_t* offsets) {
  constexpr size_t kSize = sizeof(ze_kernel_timestamp_result_t);
  for (uint32_t i = 0; i < count; ++i)
    check_bytes(start_untrusted, reach_of(kSize, 2, 1, offsets != nullptr ? offsets[i] : i * kSize, 0));
}

Range& Client::range_at(const void* start_untrusted, Range::Kind kind) {
  Range* range = ranges.find(number_of(start_untrusted));
  require(range != nullptr && range->start == number_of(start_untrusted) && range->kind == kind);
  return *range;
}

}  // namespace calrun::worker::level_zero
