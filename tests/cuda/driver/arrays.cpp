#include "tests/cuda/driver/memory.h"
#include "tests/cuda/driver/streams.h"

namespace calrun::test_driver {
namespace {

bool has_layers(const CUDA_ARRAY3D_DESCRIPTOR& shape) {
  return shape.Flags & (CUDA_ARRAY3D_LAYERED | CUDA_ARRAY3D_CUBEMAP);
}

void check_array_shape(const CUDA_ARRAY3D_DESCRIPTOR& shape) {
  require(!(shape.Flags & (CUDA_ARRAY3D_SPARSE | CUDA_ARRAY3D_DEFERRED_MAPPING)), CUDA_ERROR_NOT_SUPPORTED);
  require_flags(shape.Flags,
                CUDA_ARRAY3D_LAYERED | CUDA_ARRAY3D_SURFACE_LDST | CUDA_ARRAY3D_CUBEMAP | CUDA_ARRAY3D_TEXTURE_GATHER);
  require(shape.Width > 0 && shape.Width <= 1 << 17 && shape.Height <= 1 << 16);
  require(shape.Depth == 0 || std::max({shape.Width, shape.Height, shape.Depth}) <= 1 << 14);
  require(has_layers(shape) ? shape.Depth > 0 && shape.Depth <= 2048 : shape.Depth == 0 || shape.Height > 0);
  if (shape.Flags & CUDA_ARRAY3D_CUBEMAP) {
    require(shape.Width == shape.Height &&
            (shape.Flags & CUDA_ARRAY3D_LAYERED ? shape.Depth % 6 == 0 : shape.Depth == 6));
  }
}

// Not yet published.
std::shared_ptr<Array> new_array(const CUDA_ARRAY3D_DESCRIPTOR& shape) {
  Context& context = current_context();
  begin_unsafe_call();
  check_array_shape(shape);
  auto array = std::make_shared<Array>();
  array->shape = shape;
  array->element_size = element_size(shape.Format, shape.NumChannels);
  array->region =
      new_region(Region::Kind::kModuleOrArray, array->pitch() * array->rows() * array->slices(), context.device);
  return array;
}

void publish_array(const std::shared_ptr<Array>& array, Counted counted) {
  publish_region(array->region, &current_context(), Counted::kNo);
  publish(array, &current_context(), counted);
}

void destroy_when_idle(const std::shared_ptr<Object>& object) {
  current_context();
  require(object->counted);
  begin_unsafe_call();
  object->owner->synchronize();
  destroy(*object);
}

}  // namespace

size_t element_size(CUarray_format format, unsigned channels) {
  require(channels == 1 || channels == 2 || channels == 4);
  switch (format) {
    case CU_AD_FORMAT_UNSIGNED_INT8:
    case CU_AD_FORMAT_SIGNED_INT8:
      return channels;
    case CU_AD_FORMAT_UNSIGNED_INT16:
    case CU_AD_FORMAT_SIGNED_INT16:
    case CU_AD_FORMAT_HALF:
      return 2 * channels;
    case CU_AD_FORMAT_UNSIGNED_INT32:
    case CU_AD_FORMAT_SIGNED_INT32:
    case CU_AD_FORMAT_FLOAT:
      return 4 * channels;
    default:
      // The normalised formats come in threes, of 1, 2 and 4 channels: first of 8 bits, then of 16.
      require(format >= CU_AD_FORMAT_UNORM_INT8X1 && format <= CU_AD_FORMAT_SNORM_INT16X4);
      const unsigned place = format - CU_AD_FORMAT_UNORM_INT8X1;
      require(channels == 1U << (place % 3));
      return channels << (place / 3 % 2);
  }
}

void MipmappedArray::retire() {
  for (const auto& level : levels) destroy(*level);
}

void cuDeviceGetTexture1DLinearMaxWidth(size_t* width, CUarray_format format, unsigned channels, CUdevice device) {
  device_at(device);
  element_size(format, channels);
  required(width) = 1 << 28;
}

void cuArray3DCreate_v2(CUarray* handle, const CUDA_ARRAY3D_DESCRIPTOR* shape) {
  require(handle);
  const auto array = new_array(required(shape));
  publish_array(array, Counted::kYes);
  *handle = array->handle();
}

void cuArrayCreate_v2(CUarray* handle, const CUDA_ARRAY_DESCRIPTOR* shape) {
  const CUDA_ARRAY3D_DESCRIPTOR full{required(shape).Width, shape->Height, 0, shape->Format, shape->NumChannels, 0};
  test_driver::cuArray3DCreate_v2(handle, &full);
}

void cuArray3DGetDescriptor_v2(CUDA_ARRAY3D_DESCRIPTOR* shape, CUarray array) {
  required(shape) = lookup<Array>(array)->shape;
}

void cuArrayGetDescriptor_v2(CUDA_ARRAY_DESCRIPTOR* shape, CUarray array) {
  const CUDA_ARRAY3D_DESCRIPTOR full = lookup<Array>(array)->shape;
  require(full.Depth == 0);
  required(shape) = {full.Width, full.Height, full.Format, full.NumChannels};
}

void cuArrayDestroy(CUarray array) { destroy_when_idle(lookup<Array>(array)); }

void cuMipmappedArrayCreate(CUmipmappedArray* handle, const CUDA_ARRAY3D_DESCRIPTOR* first, unsigned levels) {
  require(handle);
  CUDA_ARRAY3D_DESCRIPTOR shape = required(first);
  const auto halve = [](size_t& extent) { extent = extent > 1 ? extent / 2 : extent; };
  const auto mipmap = std::make_shared<MipmappedArray>();
  for (bool smallest = false; !smallest && mipmap->levels.size() < std::max(levels, 1U);) {
    mipmap->levels.push_back(new_array(shape));
    smallest = shape.Width == 1 && shape.Height <= 1 && (has_layers(shape) || shape.Depth <= 1);
    halve(shape.Width);
    halve(shape.Height);
    if (!has_layers(shape)) halve(shape.Depth);
  }
  for (const auto& level : mipmap->levels) publish_array(level, Counted::kNo);
  publish(mipmap, &current_context(), Counted::kYes);
  *handle = mipmap->handle();
}

void cuMipmappedArrayGetLevel(CUarray* array, CUmipmappedArray handle, unsigned level) {
  const auto mipmap = lookup<MipmappedArray>(handle);
  require(level < mipmap->levels.size());
  required(array) = mipmap->levels[level]->handle();
}

void cuMipmappedArrayDestroy(CUmipmappedArray mipmap) { destroy_when_idle(lookup<MipmappedArray>(mipmap)); }

}  // namespace calrun::test_driver
