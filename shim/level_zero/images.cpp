#include "protocol/level_zero/image_layout.h"
#include "shim/level_zero/host_steps.h"
#include "shim/level_zero/marshallers.h"
#include "shim/level_zero/memory.h"

namespace calrun::shim::level_zero {
namespace {

// A pitch of zero means no gaps.
HostRegion pixels_at(const void* start, ze_image_handle_t handle, const ze_image_region_t* region, size_t row_pitch,
                     size_t slice_pitch) {
  const ze_image_desc_t& image = Client::get().objects.get(handle).image;
  const ze_image_region_t part = region != nullptr ? *region : whole_of(image);
  const std::optional<size_t> pixel = pixel_size(image.format.layout);
  if (!pixel) refuse("a copy between ordinary memory and an image in a video or three-channel format");
  HostRegion pixels = HostRegion::linear(start, part.width * *pixel);
  pixels.rows = std::max(part.height, 1U);
  pixels.slices = std::max(part.depth, 1U);
  pixels.row_pitch = row_pitch != 0 ? row_pitch : pixels.row_bytes;
  pixels.slice_pitch = slice_pitch != 0 ? slice_pitch : pixels.row_pitch * pixels.rows;
  require(pixels.row_bytes != 0 && pixels.row_pitch >= pixels.row_bytes);
  return pixels;
}

ze_result_t upload_pixels(ze_command_list_handle_t list, ze_image_handle_t image, const HostRegion& pixels,
                          const ze_image_region_t* region, Ordering ordering) {
  return append_upload(
      list, pixels, false, ordering, [&](void* staged, size_t /*at*/, size_t /*size*/, Ordering order) {
        return forward::zeCommandListAppendImageCopyFromMemory(list, image, staged, region, order.signal, 0, nullptr);
      });
}

ze_result_t download_pixels(ze_command_list_handle_t list, ze_image_handle_t image, const HostRegion& pixels,
                            const ze_image_region_t* region, Ordering ordering) {
  return append_download(
      list, pixels, false, ordering, [&](void* staged, size_t /*at*/, size_t /*size*/, Ordering /*order*/) {
        return forward::zeCommandListAppendImageCopyToMemory(list, staged, image, region, nullptr, 0, nullptr);
      });
}

ze_result_t remember(ze_result_t status, const ze_image_desc_t* description, const ze_image_handle_t* made) {
  if (status == ZE_RESULT_SUCCESS) Client::get().objects.get(*made).image = *description;
  return status;
}

}  // namespace

ze_result_t manual::zeImageCreate(ze_context_handle_t context, ze_device_handle_t device,
                                  const ze_image_desc_t* description, ze_image_handle_t* made) {
  return remember(forward::zeImageCreate(context, device, description, made), description, made);
}

ze_result_t manual::zeImageViewCreateExp(ze_context_handle_t context, ze_device_handle_t device,
                                         const ze_image_desc_t* description, ze_image_handle_t image,
                                         ze_image_handle_t* made) {
  return remember(forward::zeImageViewCreateExp(context, device, description, image, made), description, made);
}

#ifdef CALRUN_HAS_zeImageViewCreateExt
ze_result_t manual::zeImageViewCreateExt(ze_context_handle_t context, ze_device_handle_t device,
                                         const ze_image_desc_t* description, ze_image_handle_t image,
                                         ze_image_handle_t* made) {
  return remember(forward::zeImageViewCreateExt(context, device, description, image, made), description, made);
}
#endif

ze_result_t manual::zeCommandListAppendImageCopyFromMemory(ze_command_list_handle_t list, ze_image_handle_t image,
                                                           const void* from, const ze_image_region_t* region,
                                                           ze_event_handle_t signal, uint32_t count,
                                                           ze_event_handle_t* waits) {
  if (Memory::get().is_reachable(from, 1))
    return forward::zeCommandListAppendImageCopyFromMemory(list, image, from, region, signal, count, waits);
  return upload_pixels(list, image, pixels_at(from, image, region, 0, 0), region, {signal, count, waits});
}

ze_result_t manual::zeCommandListAppendImageCopyFromMemoryExt(ze_command_list_handle_t list, ze_image_handle_t image,
                                                              const void* from, const ze_image_region_t* region,
                                                              uint32_t row_pitch, uint32_t slice_pitch,
                                                              ze_event_handle_t signal, uint32_t count,
                                                              ze_event_handle_t* waits) {
  if (Memory::get().is_reachable(from, 1)) {
    return forward::zeCommandListAppendImageCopyFromMemoryExt(list, image, from, region, row_pitch, slice_pitch, signal,
                                                              count, waits);
  }
  return upload_pixels(list, image, pixels_at(from, image, region, row_pitch, slice_pitch), region,
                       {signal, count, waits});
}

ze_result_t manual::zeCommandListAppendImageCopyToMemory(ze_command_list_handle_t list, void* to,
                                                         ze_image_handle_t image, const ze_image_region_t* region,
                                                         ze_event_handle_t signal, uint32_t count,
                                                         ze_event_handle_t* waits) {
  if (Memory::get().is_reachable(to, 1))
    return forward::zeCommandListAppendImageCopyToMemory(list, to, image, region, signal, count, waits);
  return download_pixels(list, image, pixels_at(to, image, region, 0, 0), region, {signal, count, waits});
}

ze_result_t manual::zeCommandListAppendImageCopyToMemoryExt(ze_command_list_handle_t list, void* to,
                                                            ze_image_handle_t image, const ze_image_region_t* region,
                                                            uint32_t row_pitch, uint32_t slice_pitch,
                                                            ze_event_handle_t signal, uint32_t count,
                                                            ze_event_handle_t* waits) {
  if (Memory::get().is_reachable(to, 1)) {
    return forward::zeCommandListAppendImageCopyToMemoryExt(list, to, image, region, row_pitch, slice_pitch, signal,
                                                            count, waits);
  }
  return download_pixels(list, image, pixels_at(to, image, region, row_pitch, slice_pitch), region,
                         {signal, count, waits});
}

}  // namespace calrun::shim::level_zero
