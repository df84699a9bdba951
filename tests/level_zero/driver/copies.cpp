// Copies and fills.

#include "tests/level_zero/driver/copies.h"

#include <bit>

namespace calrun::ze_test {
namespace {

std::byte* row_of(const Box& box, const Extent& extent, size_t row) {
  return box.start + row % extent[1] * box.row_pitch + row / extent[1] * box.slice_pitch;
}

bool overlap(const Box& first, const Box& second, const Extent& extent) {
  const size_t rows = extent[1] * extent[2];
  for (size_t i = 0, j = 0; i < rows && j < rows;) {
    const std::byte* left = row_of(first, extent, i);
    const std::byte* right = row_of(second, extent, j);
    if (left < right + extent[0] && right < left + extent[0]) return true;
    ++(left < right ? i : j);
  }
  return false;
}

// A depth of zero means a flat region, whose slice pitch is ignored.
Box region_box(const void* base, const ze_copy_region_t& region, uint32_t row_pitch, uint32_t slice_pitch) {
  return {base, {region.originX, region.originY, region.originZ}, row_pitch, region.depth ? slice_pitch : 0};
}

Extent region_extent(const ze_copy_region_t& region) {
  return {region.width, region.height, std::max(region.depth, 1U)};
}

void append_linear_copy(List& list, void* to, const Context& source_context, const void* from, size_t size,
                        const Dependencies& dependencies) {
  Command command{[=] {
    const Unlocked unlocked;
    memmove(to, from, size);
  }};
  add_use(command.uses, *list.context, to, size, true);
  add_use(command.uses, source_context, from, size, false);
  list.append(std::move(command), dependencies);
}

}  // namespace

Box::Box(const void* base, const Extent& origin, size_t row, size_t slice)
    : start(static_cast<std::byte*>(const_cast<void*>(base)) + origin[0] + origin[1] * row + origin[2] * slice),
      row_pitch(row),
      slice_pitch(slice) {}

size_t Box::reach(const Extent& extent) const {
  if (std::ranges::count(extent, 0)) return 0;
  return extent[0] + (extent[1] - 1) * row_pitch + (extent[2] - 1) * slice_pitch;
}

Command copy_command(const Context& context, const Box& to, const Box& from, const Extent& extent,
                     std::vector<std::shared_ptr<Object>> owners) {
  require(!overlap(to, from, extent), ZE_RESULT_ERROR_OVERLAPPING_REGIONS);
  Command command{[to, from, extent, kept = std::move(owners)] {
    const Unlocked unlocked;
    for (size_t row = 0; row < extent[1] * extent[2]; ++row) {
      memcpy(row_of(to, extent, row), row_of(from, extent, row), extent[0]);
    }
  }};
  add_use(command.uses, context, to.start, to.reach(extent), true);
  add_use(command.uses, context, from.start, from.reach(extent), false);
  return command;
}

void zeCommandListAppendMemoryCopy(ze_command_list_handle_t handle, void* to, const void* from, size_t size,
                                   ze_event_handle_t signal, uint32_t wait_count, ze_event_handle_t* waits) {
  const auto list = lookup<List>(handle);
  append_linear_copy(*list, to, *list->context, from, size, {signal, wait_count, waits});
}

void zeCommandListAppendMemoryCopyFromContext(ze_command_list_handle_t handle, void* to, ze_context_handle_t context,
                                              const void* from, size_t size, ze_event_handle_t signal,
                                              uint32_t wait_count, ze_event_handle_t* waits) {
  append_linear_copy(*lookup<List>(handle), to, *lookup<Context>(context), from, size, {signal, wait_count, waits});
}

void zeCommandListAppendMemoryCopyRegion(ze_command_list_handle_t handle, void* to, const ze_copy_region_t* to_region,
                                         uint32_t to_pitch, uint32_t to_slice_pitch, const void* from,
                                         const ze_copy_region_t* from_region, uint32_t from_pitch,
                                         uint32_t from_slice_pitch, ze_event_handle_t signal, uint32_t wait_count,
                                         ze_event_handle_t* waits) {
  const auto list = lookup<List>(handle);
  const Extent extent = region_extent(*from_region);
  require(extent == region_extent(*to_region));
  list->append(copy_command(*list->context, region_box(to, *to_region, to_pitch, to_slice_pitch),
                            region_box(from, *from_region, from_pitch, from_slice_pitch), extent),
               {signal, wait_count, waits});
}

void zeCommandListAppendMemoryFill(ze_command_list_handle_t handle, void* to, const void* pattern, size_t pattern_size,
                                   size_t size, ze_event_handle_t signal, uint32_t wait_count,
                                   ze_event_handle_t* waits) {
  const auto list = lookup<List>(handle);
  require(std::has_single_bit(pattern_size) && pattern_size <= kLargestPattern, ZE_RESULT_ERROR_INVALID_SIZE);
  Command command{[to, size, unit = std::string(static_cast<const char*>(pattern), std::min(pattern_size, size))] {
    const Unlocked unlocked;
    auto* bytes = static_cast<char*>(to);
    for (size_t done = unit.copy(bytes, size); done < size; done *= 2) {
      memcpy(bytes + done, bytes, std::min(done, size - done));
    }
  }};
  add_use(command.uses, *list->context, to, size, true);
  list->append(std::move(command), {signal, wait_count, waits});
}

}  // namespace calrun::ze_test
