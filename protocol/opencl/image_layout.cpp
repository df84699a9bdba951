#include "protocol/opencl/image_layout.h"

namespace calrun::opencl {
namespace {

size_t channels_of(cl_channel_order order) {
  switch (order) {
    case CL_R:
    case CL_A:
    case CL_INTENSITY:
    case CL_LUMINANCE:
    case CL_DEPTH:
      return 1;
    case CL_RG:
    case CL_RA:
    case CL_Rx:
      return 2;
    case CL_RGB:
    case CL_RGx:
    case CL_sRGB:
      return 3;
    case CL_RGBA:
    case CL_BGRA:
    case CL_ARGB:
    case CL_ABGR:
    case CL_RGBx:
    case CL_sRGBA:
    case CL_sBGRA:
    case CL_sRGBx:
      return 4;
    default:
      throw Failure(CL_INVALID_IMAGE_FORMAT_DESCRIPTOR);
  }
}

size_t pixel_bytes_of(const cl_image_format& format) {
  const size_t channels = channels_of(format.image_channel_order);
  switch (format.image_channel_data_type) {
    case CL_SNORM_INT8:
    case CL_UNORM_INT8:
    case CL_SIGNED_INT8:
    case CL_UNSIGNED_INT8:
      return channels;
    case CL_SNORM_INT16:
    case CL_UNORM_INT16:
    case CL_SIGNED_INT16:
    case CL_UNSIGNED_INT16:
    case CL_HALF_FLOAT:
      return 2 * channels;
    case CL_SIGNED_INT32:
    case CL_UNSIGNED_INT32:
    case CL_FLOAT:
      return 4 * channels;
    case CL_UNORM_SHORT_565:
    case CL_UNORM_SHORT_555:
      return 2;
    case CL_UNORM_INT_101010:
    case CL_UNORM_INT_101010_2:
      return 4;
    default:
      throw Failure(CL_INVALID_IMAGE_FORMAT_DESCRIPTOR);
  }
}

Triple extent_of(const cl_image_desc& description) {
  const size_t width = description.image_width;
  switch (description.image_type) {
    case CL_MEM_OBJECT_IMAGE1D:
    case CL_MEM_OBJECT_IMAGE1D_BUFFER:
      return {width, 1, 1};
    case CL_MEM_OBJECT_IMAGE1D_ARRAY:
      return {width, description.image_array_size, 1};
    case CL_MEM_OBJECT_IMAGE2D:
      return {width, description.image_height, 1};
    case CL_MEM_OBJECT_IMAGE2D_ARRAY:
      return {width, description.image_height, description.image_array_size};
    case CL_MEM_OBJECT_IMAGE3D:
      return {width, description.image_height, description.image_depth};
    default:
      throw Failure(CL_INVALID_IMAGE_DESCRIPTOR);
  }
}

}  // namespace

ImageLayout ImageLayout::of(const cl_image_format& format, const cl_image_desc& description) {
  return ImageLayout{description.image_type, pixel_bytes_of(format), format.image_channel_order == CL_DEPTH}.with(
      extent_of(description), description.image_row_pitch, description.image_slice_pitch);
}

ImageLayout ImageLayout::with(const Triple& pixels, size_t api_row_pitch, size_t api_slice_pitch) const {
  ImageLayout layout{type, pixel_bytes, is_depth, pixels};
  layout.row_pitch = api_row_pitch != 0 ? api_row_pitch : checked_product(pixels[0], pixel_bytes);
  if (type == CL_MEM_OBJECT_IMAGE1D_ARRAY && api_slice_pitch != 0) layout.row_pitch = api_slice_pitch;
  const bool has_slices = type == CL_MEM_OBJECT_IMAGE2D_ARRAY || type == CL_MEM_OBJECT_IMAGE3D;
  layout.slice_pitch =
      has_slices && api_slice_pitch != 0 ? api_slice_pitch : checked_product(layout.row_pitch, pixels[1]);
  return layout;
}

size_t ImageLayout::bytes() const { return std::max(checked_product(slice_pitch, extent[2]), used_bytes()); }

size_t ImageLayout::used_bytes() const {
  if (volume_of(extent) == 0) return 0;
  const size_t last_row =
      checked_sum(checked_product(extent[2] - 1, slice_pitch), checked_product(extent[1] - 1, row_pitch));
  return checked_sum(last_row, checked_product(extent[0], pixel_bytes));
}

size_t checked_product(size_t a, size_t b) {
  size_t product = 0;
  require(!__builtin_mul_overflow(a, b, &product), CL_INVALID_VALUE);
  return product;
}

size_t checked_sum(size_t a, size_t b) {
  require(b <= SIZE_MAX - a, CL_INVALID_VALUE);
  return a + b;
}

size_t volume_of(const Triple& extent) { return checked_product(checked_product(extent[0], extent[1]), extent[2]); }

}  // namespace calrun::opencl
