// Keeps a client's commands to its own memory. Drivers do not check, and any other could be a neighbour's.

#include "daemon/level_zero/client.h"
#include "generated/level_zero/handlers.h"
#include "protocol/level_zero/image_layout.h"

namespace calrun::worker::level_zero {
namespace {

// From the base to just past the last byte. No 32-bit sizes can overflow this type.
size_t reach_of(__uint128_t row_bytes, __uint128_t rows, __uint128_t slices, size_t pitch, size_t slice_pitch) {
  const __uint128_t reach = (slices - 1) * slice_pitch + (rows - 1) * pitch + row_bytes;
  return static_cast<size_t>(std::min<__uint128_t>(reach, SIZE_MAX));
}

void check_region(Client& client, const void* base_untrusted, const ze_copy_region_t* region, size_t pitch,
                  size_t slice_pitch) {
  if (region->width == 0 || region->height == 0) return;
  // A depth of zero means two dimensions.
  const size_t slices = region->depth == 0 ? 1 : size_t{region->originZ} + region->depth;
  client.check_bytes(base_untrusted, reach_of(size_t{region->originX} + region->width,
                                              size_t{region->originY} + region->height, slices, pitch, slice_pitch));
}

void check_pixels(Client& client, const void* start_untrusted, ze_image_handle_t image, const ze_image_region_t* region,
                  size_t row_pitch = 0, size_t slice_pitch = 0) {
  const auto& description = client.state_of<ze_image_desc_t>(image);
  const ze_image_region_t part = region != nullptr ? *region : whole_of(description);
  const size_t row_bytes = part.width * pixel_size(description.format.layout).value_or(1);
  const size_t rows = std::max(part.height, 1U);
  if (row_pitch == 0) row_pitch = row_bytes;
  if (slice_pitch == 0) slice_pitch = reach_of(row_pitch, rows, 1, row_pitch, 0);
  client.check_bytes(start_untrusted, reach_of(row_bytes, rows, std::max(part.depth, 1U), row_pitch, slice_pitch));
}

}  // namespace

void before::zeCommandListAppendMemoryCopy(Client& client, void* to, size_t size, const void* from,
                                           ze_command_list_handle_t list) {
  client.check_bytes(to, size);
  client.check_bytes(from, size);
  client.note_work(list, 0, size);
}

void before::zeCommandListAppendMemoryCopyFromContext(Client& client, void* to, size_t size, const void* from,
                                                      ze_command_list_handle_t list) {
  before::zeCommandListAppendMemoryCopy(client, to, size, from, list);
}

void before::zeCommandListAppendMemoryCopyRegion(Client& client, void* to, const ze_copy_region_t* to_region,
                                                 uint32_t to_pitch, uint32_t to_slice, const void* from,
                                                 const ze_copy_region_t* from_region, uint32_t from_pitch,
                                                 uint32_t from_slice, ze_command_list_handle_t list) {
  check_region(client, to, to_region, to_pitch, to_slice);
  check_region(client, from, from_region, from_pitch, from_slice);
  client.note_work(list, 0, bytes_in(from_region));
}

void before::zeCommandListAppendImageCopyToMemory(Client& client, void* to, ze_image_handle_t image,
                                                  const ze_image_region_t* region) {
  check_pixels(client, to, image, region);
}

void before::zeCommandListAppendImageCopyToMemoryExt(Client& client, void* to, ze_image_handle_t image,
                                                     const ze_image_region_t* region, uint32_t row_pitch,
                                                     uint32_t slice_pitch) {
  check_pixels(client, to, image, region, row_pitch, slice_pitch);
}

void before::zeCommandListAppendImageCopyFromMemory(Client& client, const void* from, ze_image_handle_t image,
                                                    const ze_image_region_t* region) {
  check_pixels(client, from, image, region);
}

void before::zeCommandListAppendImageCopyFromMemoryExt(Client& client, const void* from, ze_image_handle_t image,
                                                       const ze_image_region_t* region, uint32_t row_pitch,
                                                       uint32_t slice_pitch) {
  check_pixels(client, from, image, region, row_pitch, slice_pitch);
}

void before::zeCommandListAppendMemoryFill(Client& client, void* to, size_t size) { client.check_bytes(to, size); }

void before::zeCommandListAppendWriteGlobalTimestamp(Client& client, uint64_t* to) {
  client.check_bytes(to, sizeof *to);
}

void before::zeCommandListAppendQueryKernelTimestamps(Client& client, void* to, uint32_t count, const size_t* offsets) {
  constexpr size_t kSize = sizeof(ze_kernel_timestamp_result_t);
  for (uint32_t i = 0; i < count; ++i)
    client.check_bytes(to, reach_of(kSize, 2, 1, offsets != nullptr ? offsets[i] : i * kSize, 0));
}

}  // namespace calrun::worker::level_zero
