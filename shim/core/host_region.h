#pragma once

#include <algorithm>
#include <cstddef>
#include <cstring>

#include "protocol/uncached_copy.h"

namespace calrun::shim {

// Application memory that a transfer reads or writes: slices of rows, with gaps that stay untouched.
struct HostRegion {
  std::byte* start = nullptr;
  size_t row_bytes = 0;
  size_t rows = 1;
  size_t slices = 1;
  size_t row_pitch = 0;
  size_t slice_pitch = 0;

  static HostRegion linear(const void* start, size_t size) {
    return {static_cast<std::byte*>(const_cast<void*>(start)), size};
  }

  size_t size() const { return row_bytes * rows * slices; }
  // From the first byte to just past the last.
  size_t extent() const { return size() == 0 ? 0 : (slices - 1) * slice_pitch + (rows - 1) * row_pitch + row_bytes; }
  bool is_contiguous() const { return extent() == size(); }

  // Both copy `count` bytes from position `from` of the region without its gaps. A region with gaps goes as a whole.
  void pack(std::byte* packed, size_t from, size_t count) const {
    for_each_run(from, count, [&](std::byte* run, size_t at, size_t size) { std::memcpy(packed + at, run, size); });
  }
  // `whole` is the size of the transfer, if the region is only a piece of it.
  void unpack(const std::byte* packed, size_t from, size_t count, size_t whole = 0) const {
    if (std::max(size(), whole) >= kTooLargeToCache && is_contiguous())
      return copy_past_caches(start + from, packed, count);
    for_each_run(from, count, [&](std::byte* run, size_t at, size_t size) { std::memcpy(run, packed + at, size); });
  }

 private:
  template <class Copy>
  void for_each_run(size_t from, size_t count, const Copy& copy) const {
    if (is_contiguous()) return copy(start + from, 0, count);
    for (size_t slice = 0; slice < slices; ++slice) {
      for (size_t row = 0; row < rows; ++row) {
        copy(start + slice * slice_pitch + row * row_pitch, (slice * rows + row) * row_bytes, row_bytes);
      }
    }
  }
};

}  // namespace calrun::shim
