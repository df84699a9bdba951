// A map is a read into memory of this process, and an unmap a write from it, each in its place in the queue.
// That memory is the application's own if it gave some, and otherwise a shadow that the driver reaches directly.

#include "shim/opencl/memory.h"
#include "shim/opencl/transfers.h"

namespace calrun::shim::opencl {
namespace {

constexpr cl_map_flags kWriting = CL_MAP_WRITE | CL_MAP_WRITE_INVALIDATE_REGION;

// Where the object's first byte is when it is mapped.
std::byte* mapped_start(_cl_mem& memory) {
  if (memory.host_pointer != nullptr) return memory.host_pointer;
  if (memory.parent && !memory.image) return mapped_start(*memory.parent) + memory.origin;
  Block& shadow = remains_of(memory).shadow;
  const std::lock_guard lock(memory.mutex);
  if (!shadow) shadow = Block(memory.owner->connection.staging(), memory.size);
  shadow.show_to_application();
  return shadow.data();
}

HostRegion mapped_region(const Part& part) {
  _cl_mem& memory = *part.memory;
  const DeviceRegion& region = part.region;
  if (!memory.image) return HostRegion::linear(mapped_start(memory) + region.origin[0], region.extent[0]);
  return host_region_of(part, mapped_start(memory) + memory.image->offset_of(region.origin), *memory.image);
}

// The driver lets the host write such an object but not read it, and a map for writing must show what it holds.
void read_through_copy(const Schedule& schedule, const Part& part, const HostRegion& host) {
  const auto copy =
      adopt(manual::clCreateBuffer(part.memory->context.get(), CL_MEM_READ_WRITE, host.size(), nullptr, nullptr));
  const DeviceRegion& from = part.region;
  cl_event copied = nullptr;
  if (part.memory->image) {
    forward::clEnqueueCopyImageToBuffer(schedule.queue, part.memory, copy.get(), from.origin.data(), from.extent.data(),
                                        0, schedule.wait_count, schedule.wait_list, &copied);
  } else {
    forward::clEnqueueCopyBuffer(schedule.queue, part.memory, copy.get(), from.origin[0], 0, host.size(),
                                 schedule.wait_count, schedule.wait_list, &copied);
  }
  const auto owned = adopt(copied);
  transfer({schedule.queue, schedule.blocking, 1, &copied, schedule.event}, Direction::kToHost,
           Part::of_buffer(copy.get(), 0, host.size()), host);
}

void* map(const Schedule& schedule, const Part& part, cl_map_flags flags, cl_command_type type) {
  _cl_mem& memory = *part.memory;
  check_map(part.region.extent[0], flags);
  const bool may_read = (memory.flags & (CL_MEM_HOST_WRITE_ONLY | CL_MEM_HOST_NO_ACCESS)) == 0;
  const bool may_write = (memory.flags & (CL_MEM_HOST_READ_ONLY | CL_MEM_HOST_NO_ACCESS)) == 0;
  require((may_read || (flags & CL_MAP_READ) == 0) && (may_write || (flags & kWriting) == 0), CL_INVALID_OPERATION);

  const HostRegion host = mapped_region(part);
  if (flags == CL_MAP_WRITE_INVALIDATE_REGION) {
    require(memory.context == schedule.queue->context, CL_INVALID_CONTEXT);
    if (const auto svm = memory.owner->device_memory().find(host.start);
        svm && svm->kind == DeviceMemory::Allocation::kCoarse)
      svm->shadow_of(host.start);
    enqueue_nothing(type, schedule);
  } else if (may_read) {
    transfer(schedule, Direction::kToHost, part, host);
  } else {
    read_through_copy(schedule, part, host);
  }
  if (schedule.event != nullptr) (*schedule.event)->type = type;
  const std::lock_guard lock(memory.mutex);
  memory.mappings.emplace(host.start,
                          Mapping{part.region.origin, part.region.extent, may_write && flags != CL_MAP_READ});
  return host.start;
}

Mapping take_mapping(_cl_mem& memory, void* pointer) {
  const std::lock_guard lock(memory.mutex);
  const auto found = memory.mappings.lower_bound(pointer);
  require(found != memory.mappings.end() && found->first == pointer, CL_INVALID_VALUE);
  return memory.mappings.extract(found).mapped();
}

}  // namespace

void check_map(size_t size, cl_map_flags flags) {
  require(size != 0 &&
              ((flags & ~cl_map_flags{CL_MAP_READ | CL_MAP_WRITE}) == 0 || flags == CL_MAP_WRITE_INVALIDATE_REGION),
          CL_INVALID_VALUE);
}

void* manual::clEnqueueMapBuffer(cl_command_queue command_queue, cl_mem buffer, cl_bool blocking_map,
                                 cl_map_flags map_flags, size_t offset, size_t size, cl_uint num_events_in_wait_list,
                                 const cl_event* event_wait_list, cl_event* event, cl_int* /*errcode_ret*/) {
  check(command_queue);
  return map({command_queue, blocking_map, num_events_in_wait_list, event_wait_list, event},
             Part::of_buffer(buffer, offset, size), map_flags, CL_COMMAND_MAP_BUFFER);
}

void* manual::clEnqueueMapImage(cl_command_queue command_queue, cl_mem image, cl_bool blocking_map,
                                cl_map_flags map_flags, const size_t* origin, const size_t* region,
                                size_t* image_row_pitch, size_t* image_slice_pitch, cl_uint num_events_in_wait_list,
                                const cl_event* event_wait_list, cl_event* event, cl_int* /*errcode_ret*/) {
  check(command_queue);
  const Part part = Part::of_image(image, origin, region);
  const ImageLayout& layout = *image->image;
  size_t slice_pitch = 0;
  if (layout.type == CL_MEM_OBJECT_IMAGE1D_ARRAY) slice_pitch = layout.row_pitch;
  if (layout.type == CL_MEM_OBJECT_IMAGE2D_ARRAY || layout.type == CL_MEM_OBJECT_IMAGE3D)
    slice_pitch = layout.slice_pitch;
  require(image_row_pitch != nullptr && (image_slice_pitch != nullptr || slice_pitch == 0), CL_INVALID_VALUE);
  *image_row_pitch = layout.row_pitch;
  if (image_slice_pitch != nullptr) *image_slice_pitch = slice_pitch;
  return map({command_queue, blocking_map, num_events_in_wait_list, event_wait_list, event}, part, map_flags,
             CL_COMMAND_MAP_IMAGE);
}

cl_int manual::clEnqueueUnmapMemObject(cl_command_queue command_queue, cl_mem memobj, void* mapped_ptr,
                                       cl_uint num_events_in_wait_list, const cl_event* event_wait_list,
                                       cl_event* event) {
  check(command_queue);
  require(check(memobj).context == command_queue->context, CL_INVALID_CONTEXT);
  const Schedule schedule{command_queue, CL_FALSE, num_events_in_wait_list, event_wait_list, event};
  const Mapping mapping = take_mapping(*memobj, mapped_ptr);
  try {
    if (mapping.is_written) {
      const Part part = memobj->image ? Part::of_image(memobj, mapping.origin.data(), mapping.extent.data())
                                      : Part::of_buffer(memobj, mapping.origin[0], mapping.extent[0]);
      transfer(schedule, Direction::kToDevice, part, mapped_region(part));
    } else {
      enqueue_placeholder(schedule);
    }
  } catch (const Failure&) {
    // A rejected unmap leaves it mapped.
    const std::lock_guard lock(memobj->mutex);
    memobj->mappings.emplace(mapped_ptr, mapping);
    throw;
  }
  if (event != nullptr) (*event)->type = CL_COMMAND_UNMAP_MEM_OBJECT;
  return CL_SUCCESS;
}

}  // namespace calrun::shim::opencl
