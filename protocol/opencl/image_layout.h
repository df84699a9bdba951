#pragma once

#include "protocol/opencl/messages.h"

namespace calrun::opencl {

// An image in host memory, in the coordinates that transfers use: the layers of a 1D array are its rows.
struct ImageLayout {
  cl_mem_object_type type = 0;
  size_t pixel_bytes = 0;
  bool is_depth = false;
  Triple extent{};
  size_t row_pitch = 0;
  size_t slice_pitch = 0;

  // Throws Failure for a format or type that calrun cannot size.
  static ImageLayout of(const cl_image_format& format, const cl_image_desc& description);
  // `pixels` of the same kind, with pitches as the API gives them: zero means tight.
  ImageLayout with(const Triple& pixels, size_t api_row_pitch, size_t api_slice_pitch) const;

  size_t bytes() const;
  // Without the padding after the last row, which an application need not have allocated.
  size_t used_bytes() const;
  size_t offset_of(const Triple& pixel) const {
    return pixel[2] * slice_pitch + pixel[1] * row_pitch + pixel[0] * pixel_bytes;
  }
};

// These throw Failure(CL_INVALID_VALUE) on overflow.
size_t checked_product(size_t a, size_t b);
size_t checked_sum(size_t a, size_t b);
size_t volume_of(const Triple& extent);

}  // namespace calrun::opencl
