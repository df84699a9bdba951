// Images and samplers. Pixels lie in rows without padding.

#include "tests/level_zero/driver/images.h"

#include <sys/mman.h>

namespace calrun::ze_test {
namespace {

struct PixelLayout {
  size_t size;
  // Zero if the channels are packed.
  size_t channels;
};

PixelLayout pixel_layout(const ze_image_format_t& format) {
  // In the order of ze_image_format_layout_t. The media layouts come after these.
  constexpr std::array<PixelLayout, 14> kLayouts = {{{1, 1},
                                                     {2, 1},
                                                     {4, 1},
                                                     {2, 2},
                                                     {4, 4},
                                                     {4, 2},
                                                     {8, 4},
                                                     {8, 2},
                                                     {16, 4},
                                                     {4, 0},
                                                     {4, 0},
                                                     {2, 0},
                                                     {2, 0},
                                                     {2, 0}}};
  require(format.layout < kLayouts.size() && format.type <= ZE_IMAGE_FORMAT_TYPE_FLOAT,
          ZE_RESULT_ERROR_UNSUPPORTED_IMAGE_FORMAT);
  return kLayouts[format.layout];
}

cl_image_format opencl_format(const ze_image_format_t& format) {
  // By ze_image_format_type_t, for channels of one, two and four bytes.
  constexpr std::array<std::array<cl_channel_type, 3>, 5> kTypes = {
      {{CL_UNSIGNED_INT8, CL_UNSIGNED_INT16, CL_UNSIGNED_INT32},
       {CL_SIGNED_INT8, CL_SIGNED_INT16, CL_SIGNED_INT32},
       {CL_UNORM_INT8, CL_UNORM_INT16, 0},
       {CL_SNORM_INT8, CL_SNORM_INT16, 0},
       {0, CL_HALF_FLOAT, CL_FLOAT}}};
  const auto [size, channels] = pixel_layout(format);
  require(channels, ZE_RESULT_ERROR_UNSUPPORTED_IMAGE_FORMAT);
  const cl_channel_order of_four = format.x == ZE_IMAGE_FORMAT_SWIZZLE_B ? CL_BGRA : CL_RGBA;
  return {channels == 4 ? of_four : channels == 2 ? CL_RG : CL_R, kTypes[format.type][size / channels / 2]};
}

Extent image_extent(const ze_image_desc_t& desc) {
  require(desc.type != ZE_IMAGE_TYPE_BUFFER && desc.miplevels == 0, ZE_RESULT_ERROR_UNSUPPORTED_FEATURE);
  Extent extent = {desc.width, desc.height, 1};
  if (desc.type == ZE_IMAGE_TYPE_1D) extent[1] = 1;
  if (desc.type == ZE_IMAGE_TYPE_1DARRAY) extent[1] = std::max(desc.arraylevels, 1U);
  if (desc.type == ZE_IMAGE_TYPE_2DARRAY) extent[2] = std::max(desc.arraylevels, 1U);
  if (desc.type == ZE_IMAGE_TYPE_3D) extent[2] = desc.depth;
  const size_t limit = desc.type == ZE_IMAGE_TYPE_3D ? kLargestImageDepth : kLargestImage;
  for (const size_t length : extent) require(length && length <= limit, ZE_RESULT_ERROR_UNSUPPORTED_SIZE);
  return extent;
}

struct ImagePart {
  ImagePart(const List& list, ze_image_handle_t handle, const ze_image_region_t* region)
      : image(lookup<Image>(handle)), extent(image->extent) {
    require(image->context == list.context);
    if (region) {
      origin = {region->originX, region->originY, region->originZ};
      extent = {region->width, std::max(region->height, 1U), std::max(region->depth, 1U)};
      for (size_t axis = 0; axis < 3; ++axis) require(fits(origin[axis], extent[axis], image->extent[axis]));
    }
    origin[0] *= image->pixel_size;
    extent[0] *= image->pixel_size;
  }

  Box box() const {
    const size_t row = image->extent[0] * image->pixel_size;
    return {image->pixels->data(), origin, row, row * image->extent[1]};
  }

  // A pitch of zero means no padding.
  Box in_memory(const void* start, size_t row_pitch, size_t slice_pitch) const {
    const size_t row = row_pitch ? row_pitch : extent[0];
    return {start, {}, row, slice_pitch ? slice_pitch : row * extent[1]};
  }

  std::shared_ptr<Image> image;
  Extent origin{};
  Extent extent;
};

}  // namespace

cl_mem Image::for_kernels() {
  constexpr std::array<cl_mem_object_type, 5> kTypes = {CL_MEM_OBJECT_IMAGE1D, CL_MEM_OBJECT_IMAGE1D_ARRAY,
                                                        CL_MEM_OBJECT_IMAGE2D, CL_MEM_OBJECT_IMAGE2D_ARRAY,
                                                        CL_MEM_OBJECT_IMAGE3D};
  if (wrapper) return wrapper.get();
  cl_image_desc shape{};
  shape.image_type = kTypes[desc.type];
  shape.image_width = extent[0];
  if (desc.type >= ZE_IMAGE_TYPE_2D) shape.image_height = extent[1];
  if (desc.type == ZE_IMAGE_TYPE_3D) shape.image_depth = extent[2];
  if (desc.type == ZE_IMAGE_TYPE_1DARRAY) shape.image_array_size = extent[1];
  if (desc.type == ZE_IMAGE_TYPE_2DARRAY) shape.image_array_size = extent[2];
  wrapper = wrap_image(opencl_format(desc.format), shape, pixels->data());
  return wrapper.get();
}

cl_sampler Sampler::for_kernels() {
  constexpr std::array<cl_addressing_mode, 5> kModes = {CL_ADDRESS_NONE, CL_ADDRESS_REPEAT, CL_ADDRESS_CLAMP_TO_EDGE,
                                                        CL_ADDRESS_CLAMP, CL_ADDRESS_MIRRORED_REPEAT};
  if (wrapper) return wrapper.get();
  cl_addressing_mode mode = kModes[desc.addressMode];
  // OpenCL repeats only normalised coordinates.
  if (!desc.isNormalized && (mode == CL_ADDRESS_REPEAT || mode == CL_ADDRESS_MIRRORED_REPEAT))
    mode = CL_ADDRESS_CLAMP_TO_EDGE;
  const bool linear = desc.filterMode == ZE_SAMPLER_FILTER_MODE_LINEAR;
  wrapper = make_sampler(desc.isNormalized, mode, linear ? CL_FILTER_LINEAR : CL_FILTER_NEAREST);
  return wrapper.get();
}

void zeImageGetProperties(ze_device_handle_t device, const ze_image_desc_t* desc, ze_image_properties_t* out) {
  lookup<Device>(device);
  out->samplerFilterFlags = ZE_IMAGE_SAMPLER_FILTER_FLAG_POINT;
  if (desc->format.type > ZE_IMAGE_FORMAT_TYPE_SINT) out->samplerFilterFlags |= ZE_IMAGE_SAMPLER_FILTER_FLAG_LINEAR;
}

void zeImageCreate(ze_context_handle_t context, ze_device_handle_t device, const ze_image_desc_t* desc,
                   ze_image_handle_t* out) {
  const auto image = std::make_shared<Image>();
  image->context = lookup<Context>(context);
  image->desc = *desc;
  image->pixel_size = pixel_layout(desc->format).size;
  image->extent = image_extent(*desc);
  const size_t size = image->pixel_size * image->extent[0] * image->extent[1] * image->extent[2];
  image->charge.emplace(image->context->device(device), size);
  mprotect(image->pixels.emplace(size, kHostPage, false).data(), size, PROT_READ | PROT_WRITE);
  *out = publish(image);
}

void zeImageDestroy(ze_image_handle_t handle) { destroy(*lookup<Image>(handle)); }

// Images are always resident.
void zeContextMakeImageResident(ze_context_handle_t handle, ze_device_handle_t device, ze_image_handle_t image) {
  const auto context = lookup<Context>(handle);
  context->device(device);
  require(lookup<Image>(image)->context == context);
}

void zeContextEvictImage(ze_context_handle_t context, ze_device_handle_t device, ze_image_handle_t image) {
  ze_test::zeContextMakeImageResident(context, device, image);
}

void zeCommandListAppendImageCopyRegion(ze_command_list_handle_t handle, ze_image_handle_t to_image,
                                        ze_image_handle_t from_image, const ze_image_region_t* to_region,
                                        const ze_image_region_t* from_region, ze_event_handle_t signal,
                                        uint32_t wait_count, ze_event_handle_t* waits) {
  const auto list = lookup<List>(handle);
  const ImagePart to(*list, to_image, to_region);
  const ImagePart from(*list, from_image, from_region);
  require(to.extent == from.extent && to.image->pixel_size == from.image->pixel_size);
  list->append(copy_command(*list->context, to.box(), from.box(), to.extent, {to.image, from.image}),
               {signal, wait_count, waits});
}

void zeCommandListAppendImageCopy(ze_command_list_handle_t list, ze_image_handle_t to, ze_image_handle_t from,
                                  ze_event_handle_t signal, uint32_t wait_count, ze_event_handle_t* waits) {
  ze_test::zeCommandListAppendImageCopyRegion(list, to, from, nullptr, nullptr, signal, wait_count, waits);
}

void zeCommandListAppendImageCopyToMemoryExt(ze_command_list_handle_t handle, void* to, ze_image_handle_t image,
                                             const ze_image_region_t* region, uint32_t row_pitch, uint32_t slice_pitch,
                                             ze_event_handle_t signal, uint32_t wait_count, ze_event_handle_t* waits) {
  const auto list = lookup<List>(handle);
  const ImagePart from(*list, image, region);
  list->append(
      copy_command(*list->context, from.in_memory(to, row_pitch, slice_pitch), from.box(), from.extent, {from.image}),
      {signal, wait_count, waits});
}

void zeCommandListAppendImageCopyFromMemoryExt(ze_command_list_handle_t handle, ze_image_handle_t image,
                                               const void* from, const ze_image_region_t* region, uint32_t row_pitch,
                                               uint32_t slice_pitch, ze_event_handle_t signal, uint32_t wait_count,
                                               ze_event_handle_t* waits) {
  const auto list = lookup<List>(handle);
  const ImagePart to(*list, image, region);
  list->append(
      copy_command(*list->context, to.box(), to.in_memory(from, row_pitch, slice_pitch), to.extent, {to.image}),
      {signal, wait_count, waits});
}

void zeCommandListAppendImageCopyToMemory(ze_command_list_handle_t list, void* to, ze_image_handle_t image,
                                          const ze_image_region_t* region, ze_event_handle_t signal,
                                          uint32_t wait_count, ze_event_handle_t* waits) {
  ze_test::zeCommandListAppendImageCopyToMemoryExt(list, to, image, region, 0, 0, signal, wait_count, waits);
}

void zeCommandListAppendImageCopyFromMemory(ze_command_list_handle_t list, ze_image_handle_t image, const void* from,
                                            const ze_image_region_t* region, ze_event_handle_t signal,
                                            uint32_t wait_count, ze_event_handle_t* waits) {
  ze_test::zeCommandListAppendImageCopyFromMemoryExt(list, image, from, region, 0, 0, signal, wait_count, waits);
}

void zeSamplerCreate(ze_context_handle_t context, ze_device_handle_t device, const ze_sampler_desc_t* desc,
                     ze_sampler_handle_t* out) {
  const auto sampler = std::make_shared<Sampler>();
  sampler->context = lookup<Context>(context);
  sampler->context->device(device);
  sampler->desc = *desc;
  *out = publish(sampler);
}

void zeSamplerDestroy(ze_sampler_handle_t handle) { destroy(*lookup<Sampler>(handle)); }

}  // namespace calrun::ze_test
