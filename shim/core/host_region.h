#pragma once

#include <algorithm>
#include <cstddef>
#include <cstring>

#include <vector>
#include "protocol/base/uncached_copy.h"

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

  // To and from the region without its gaps.
  void pack(std::byte* packed) const {
    for_each_run([&](std::byte* run, size_t at, size_t count) { std::memcpy(packed + at, run, count); });
  }
  // `whole` is the size of the transfer, if the region is only a chunk of it.
  void unpack(const std::byte* packed, size_t whole = 0) const {
    if (std::max(size(), whole) >= kTooLargeToCache && is_contiguous()) return copy_past_caches(start, packed, size());
    for_each_run([&](std::byte* run, size_t at, size_t count) { std::memcpy(run, packed + at, count); });
  }
  // The two may overlap.
  void copy_to(const HostRegion& target) const {
    if (size() == 0) return;
    if (is_contiguous() && target.is_contiguous()) return static_cast<void>(std::memmove(target.start, start, size()));
    std::vector<std::byte> packed(size());
    pack(packed.data());
    target.unpack(packed.data());
  }

 private:
  template <class Copy>
  void for_each_run(const Copy& copy) const {
    if (is_contiguous()) return copy(start, 0, size());
    for (size_t slice = 0; slice < slices; ++slice) {
      for (size_t row = 0; row < rows; ++row) {
        copy(start + slice * slice_pitch + row * row_pitch, (slice * rows + row) * row_bytes, row_bytes);
      }
    }
  }
};

}  // namespace calrun::shim
