#pragma once

#include "tests/level_zero/driver/commands.h"

namespace calrun::ze_test {

// Bytes in a row, rows and slices.
using Extent = std::array<size_t, 3>;

// One side of a copy.
struct Box {
  Box(const void* base, const Extent& origin, size_t row, size_t slice);

  // The distance from the first byte to just past the last.
  size_t reach(const Extent& extent) const;

  std::byte* start;
  size_t row_pitch;
  size_t slice_pitch;
};

// The command keeps the owners of any memory that is not the program's.
Command copy_command(const Context& context, const Box& to, const Box& from, const Extent& extent,
                     std::vector<std::shared_ptr<Object>> owners = {});

}  // namespace calrun::ze_test
