#include "daemon/opencl/device_copy.h"

#include "protocol/opencl/image_layout.h"

namespace calrun::worker::opencl {

DeviceCopy DeviceCopy::of(Client& client, const DeviceRegion& region_untrusted, Direction direction) {
  DeviceCopy copy{region_untrusted, direction};
  if (copy.region.geometry == DeviceRegion::Geometry::kSvm) {
    copy.has_usm = is_usm(client.check_svm(reinterpret_cast<void*>(copy.region.origin[0]), copy.region.extent[0]));
  } else {
    copy.memory = direction == Direction::kToHost ? client.memory_to_read(copy.region.memory)
                                                  : client.get<cl_mem>(copy.region.memory).handle();
  }
  return copy;
}

size_t DeviceCopy::reach(const AddressedRegion& other) const {
  if (region.is_linear()) return region.extent[0];
  const bool is_image = region.geometry != DeviceRegion::Geometry::kRectangle;
  const size_t unit = is_image ? info<size_t>(driver().clGetImageInfo, memory, CL_IMAGE_ELEMENT_SIZE) : 1;
  require(volume_of(region.extent) != 0, CL_INVALID_VALUE);
  return ImageLayout{CL_MEM_OBJECT_IMAGE3D, unit}.with(region.extent, other.row_pitch, other.slice_pitch).used_bytes();
}

cl_int DeviceCopy::enqueue(cl_command_queue queue, const AddressedRegion& other, cl_uint wait_count,
                           const cl_event* wait_list, cl_event* event) const {
  const Driver& cl = driver();
  auto* host = reinterpret_cast<void*>(other.address);
  const auto either = [&](auto read, auto write, auto... where) {
    return direction == Direction::kToHost
               ? read(queue, memory, CL_FALSE, where..., host, wait_count, wait_list, event)
               : write(queue, memory, CL_FALSE, where..., host, wait_count, wait_list, event);
  };
  const Triple corner{};
  switch (region.geometry) {
    case DeviceRegion::Geometry::kLinear:
      return either(cl.clEnqueueReadBuffer, cl.clEnqueueWriteBuffer, region.origin[0], region.extent[0]);
    case DeviceRegion::Geometry::kSvm: {
      auto* device = reinterpret_cast<void*>(region.origin[0]);
      if (direction == Direction::kToHost) std::swap(device, host);
      return (has_usm ? cl.clEnqueueMemcpyINTEL : cl.clEnqueueSVMMemcpy)(
          queue, CL_FALSE, device, host, region.extent[0], wait_count, wait_list, event);
    }
    case DeviceRegion::Geometry::kRectangle:
      return either(cl.clEnqueueReadBufferRect, cl.clEnqueueWriteBufferRect, region.origin.data(), corner.data(),
                    region.extent.data(), region.row_pitch, region.slice_pitch, other.row_pitch, other.slice_pitch);
    default:
      return either(cl.clEnqueueReadImage, cl.clEnqueueWriteImage, region.origin.data(), region.extent.data(),
                    other.row_pitch, other.slice_pitch);
  }
}

}  // namespace calrun::worker::opencl
