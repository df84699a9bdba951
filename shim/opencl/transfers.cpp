// Reads, writes and fills. The bounds are checked here, because the shim touches the application's memory before the
// driver has seen the call.

#include "shim/opencl/transfers.h"

#include "shim/opencl/capabilities.h"
#include "shim/opencl/chain.h"
#include "shim/opencl/memory.h"

namespace calrun::shim::opencl {
namespace {

using Geometry = DeviceRegion::Geometry;

Triple triple(const size_t* values) {
  require(values != nullptr, CL_INVALID_VALUE);
  return {values[0], values[1], values[2]};
}

_cl_mem& check_buffer(cl_mem buffer) {
  require(!check(buffer).image && buffer->size != 0, CL_INVALID_MEM_OBJECT);
  return *buffer;
}

// For a buffer, and bytes that are not none.
bool holds(const _cl_mem& memory, size_t offset, size_t size) {
  return !memory.image && size != 0 && size <= memory.size && offset <= memory.size - size;
}

// One side of a rectangular transfer.
struct Rectangle {
  const size_t* origin;
  size_t row_pitch;
  size_t slice_pitch;

  // A rectangle of bytes lies like a 3D image of one-byte pixels.
  ImageLayout layout(const Triple& extent) const {
    const ImageLayout bytes = ImageLayout{CL_MEM_OBJECT_IMAGE3D, 1}.with(extent, row_pitch, slice_pitch);
    require(volume_of(extent) != 0 && bytes.row_pitch >= extent[0] &&
                bytes.slice_pitch >= checked_product(bytes.row_pitch, extent[1]),
            CL_INVALID_VALUE);
    return bytes;
  }
};

cl_int transfer_linear(const Schedule& schedule, Direction direction, cl_mem buffer, size_t offset, size_t size,
                       const void* ptr) {
  check(schedule.queue);
  return transfer(schedule, direction, Part::of_buffer(buffer, offset, size), HostRegion::linear(ptr, size));
}

cl_int transfer_rectangle(const Schedule& schedule, Direction direction, cl_mem buffer, const size_t* region,
                          const Rectangle& device, const Rectangle& host, const void* ptr) {
  check(schedule.queue);
  const size_t buffer_size = check_buffer(buffer).size;
  const Triple extent = triple(region);
  const ImageLayout in_buffer = device.layout(extent);
  const ImageLayout in_host = host.layout(extent);
  require(ptr != nullptr && in_host.slice_pitch % in_host.row_pitch == 0 &&
              checked_sum(in_buffer.offset_of(triple(device.origin)), in_buffer.used_bytes()) <= buffer_size,
          CL_INVALID_VALUE);
  const Part part{
      buffer,
      {buffer->id, Geometry::kRectangle, triple(device.origin), extent, in_buffer.row_pitch, in_buffer.slice_pitch}};
  const std::byte* start = static_cast<const std::byte*>(ptr) + in_host.offset_of(triple(host.origin));
  return transfer(schedule, direction, part, host_region_of(part, start, in_host));
}

cl_int transfer_image(const Schedule& schedule, Direction direction, cl_mem image, const size_t* origin,
                      const size_t* region, size_t row_pitch, size_t slice_pitch, const void* ptr) {
  check(schedule.queue);
  const Part part = Part::of_image(image, origin, region);
  const ImageLayout pitches = image->image->with(part.region.extent, row_pitch, slice_pitch);
  require(pitches.row_pitch >= pitches.extent[0] * pitches.pixel_bytes &&
              pitches.slice_pitch >= checked_product(pitches.row_pitch, pitches.extent[1]),
          CL_INVALID_VALUE);
  return transfer(schedule, direction, part, host_region_of(part, ptr, pitches));
}

}  // namespace

Part Part::of_buffer(cl_mem buffer, size_t offset, size_t size) {
  require(checked_sum(offset, size) <= check_buffer(buffer).size, CL_INVALID_VALUE);
  return {buffer, {buffer->id, Geometry::kLinear, {offset, 0, 0}, {size, 1, 1}}};
}

Part Part::of_image(cl_mem image, const size_t* origin, const size_t* extent) {
  require(check(image).image.has_value(), CL_INVALID_MEM_OBJECT);
  const DeviceRegion region{image->id, Geometry::kImage, triple(origin), triple(extent)};
  for (size_t axis = 0; axis < region.extent.size(); ++axis) {
    require(extent[axis] != 0 && checked_sum(origin[axis], extent[axis]) <= image->image->extent[axis],
            CL_INVALID_VALUE);
  }
  return {image, region};
}

HostRegion host_region_of(const Part& part, const void* start, const ImageLayout& pitches) {
  const auto [width, rows, slices] = part.region.extent;
  return {HostRegion::linear(start, 0).start,
          width * pitches.pixel_bytes,
          rows,
          slices,
          pitches.row_pitch,
          pitches.slice_pitch};
}

void enqueue_placeholder(const Schedule& schedule) {
  Enqueue call(Op::kPlaceholder, schedule.queue, schedule.wait_count, schedule.wait_list, schedule.event);
  call.send();
  call.result();
}

cl_int enqueue_nothing(cl_command_type type, const Schedule& schedule) {
  Chain chain(schedule);
  chain.then(enqueue_placeholder);
  return chain.finish(type);
}

namespace {

// Where the part lies in this process, if one copy by the client is to take the place of two.
std::byte* storage_of(const Part& part) {
  constexpr size_t kWorthAWakeUp = size_t{1} << 20;
  if (part.region.geometry != Geometry::kLinear || part.region.extent[0] < kWorthAWakeUp ||
      (part.memory->flags & kHostAccessFlags) != 0)
    return nullptr;
  const _cl_mem& whole = part.memory->parent ? *part.memory->parent : *part.memory;
  return whole.is_in_shadow ? whole.remains->shadow.data() + part.memory->origin + part.region.origin[0] : nullptr;
}

std::optional<Transfers::Chunking> chunking_for(cl_device_id device, const DeviceRegion& region, size_t size) {
  if ((!region.is_linear() && (region.extent[1] == 1 || region.extent[2] != 1)) || size <= Transfers::kLargestWhole)
    return std::nullopt;
  return is_cpu(device) ? Transfers::kForCpu : Transfers::kForCopyEngine;
}

cl_command_type type_of(Direction direction, Geometry geometry) {
  const bool reads = direction == Direction::kToHost;
  if (geometry == Geometry::kSvm) return CL_COMMAND_SVM_MEMCPY;
  if (geometry == Geometry::kImage) return reads ? CL_COMMAND_READ_IMAGE : CL_COMMAND_WRITE_IMAGE;
  if (geometry == Geometry::kRectangle) return reads ? CL_COMMAND_READ_BUFFER_RECT : CL_COMMAND_WRITE_BUFFER_RECT;
  return reads ? CL_COMMAND_READ_BUFFER : CL_COMMAND_WRITE_BUFFER;
}

// Within bounds, where a transfer lies is nothing to the driver. Whether it is empty may be.
ValidationKey key_of(Direction direction, const Part& part, const HostRegion& host) {
  ValidationKey key = ValidationKey()
                          .add(part.memory != nullptr ? part.memory->traits : 0)
                          .add(static_cast<uint64_t>(direction))
                          .add(host.size() == 0 ? 0 : 1);
  const DeviceRegion& region = part.region;
  if (region.is_linear()) return key;
  return key.add(bytes_of(region.extent)).add(region.row_pitch, region.slice_pitch);
}

cl_int enqueue_transfer(const Schedule& schedule, Direction direction, const Part& part, const HostRegion& host) {
  const auto chunking = chunking_for(check(schedule.queue).device, part.region, host.size());
  Enqueue call(Op::kTransfer, schedule.queue, schedule.wait_count, schedule.wait_list, schedule.event);
  Client& client = call.client();
  if (part.memory != nullptr) call.id_of(part.memory);
  require(host.start != nullptr, CL_INVALID_VALUE);
  HostRegion reached = host;
  // A map, an unmap, or the read or write that stands for one.
  if (const Adoption* adoption = part.memory != nullptr ? part.memory->adoption.get() : nullptr;
      adoption != nullptr && adoption->holds(host.start, host.extent()))
    reached.start = adoption->twin_of(host.start);
  const bool may_change = client.unset_user_events() != 0 || Adoption::is_any_in_use({host.start, host.extent()});
  const bool could_show =
      schedule.blocking == CL_FALSE &&
      (client.svm().has_been_used() || client.device_memory().has_host_pages() || Adoption::are_any());
  const auto staged = client.transfers().prepare(
      direction, reached,
      {chunking, may_change, could_show, schedule.blocking != CL_FALSE, call.take_uses(), storage_of(part)});

  if (call.event() != nullptr) call.event()->type = type_of(direction, part.region.geometry);
  Ref<_cl_event> first_part;
  if (staged->has_parts() && call.event() != nullptr) {
    call.event()->first_part = first_part = client.make<_cl_event>();
    first_part->is_bound = true;
  }
  call.put_value(part.region);
  call.put_value(first_part ? first_part->id : ObjectId());
  staged->encode(call.out());
  call.put_value(schedule.blocking);
  call.send(key_of(direction, part, host));
  if (schedule.blocking == CL_FALSE) return call.result();
  const cl_int status = client.connection.await(staged->last_chunk());
  client.report_deferred_error();
  require(status == CL_SUCCESS, CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST);
  if (call.event() != nullptr) call.event()->status = CL_COMPLETE;
  return call.result();
}

// The host's side is memory that the driver reaches by its address.
cl_int enqueue_on_device(const Schedule& schedule, Direction direction, const Part& part, const HostRegion& host) {
  Chain chain(schedule);
  chain.then([&](const Schedule& step) {
    Enqueue call(Op::kTransferOnDevice, step.queue, step.wait_count, step.wait_list, step.event);
    if (part.memory != nullptr) call.id_of(part.memory);
    const bool has_slices = part.region.geometry != Geometry::kImage || host.slices > 1;
    put(call.out(), part.region, direction,
        AddressedRegion{number_of(host.start), host.row_pitch, has_slices ? host.slice_pitch : 0});
    call.send(key_of(direction, part, host).add(host.row_pitch, host.slice_pitch));
    call.result();
  });
  return chain.finish(type_of(direction, part.region.geometry));
}

// For a map or unmap of an object whose storage is the host's side.
bool is_in_place(const Part& part, const HostRegion& host) {
  const _cl_mem* memory = part.memory;
  if (memory == nullptr || memory->host_pointer == nullptr || part.region.geometry == Geometry::kRectangle)
    return false;
  return host.start ==
         memory->host_pointer + (memory->image ? memory->image->offset_of(part.region.origin) : part.region.origin[0]);
}

}  // namespace

cl_int transfer(const Schedule& schedule, Direction direction, const Part& part, HostRegion host) {
  Client& client = Client::get();
  auto* enqueue = enqueue_transfer;
  if (const auto allocation = client.device_memory().find(host.start, host.extent())) {
    const bool is_map = is_in_place(part, host);
    if (allocation->kind == DeviceMemory::Allocation::kCoarse && (is_map || allocation->is_mapped())) {
      host.start = allocation->shadow_of(host.start);
    } else if (is_map) {
      return enqueue_nothing(type_of(direction, part.region.geometry), schedule);
    } else {
      enqueue = enqueue_on_device;
    }
  }
  if (!client.usm().any()) return enqueue(schedule, direction, part, host);
  const std::array<const void*, 2> ends = {
      host.start, part.region.geometry == Geometry::kSvm ? reinterpret_cast<void*>(part.region.origin[0]) : nullptr};
  client.usm().track(ends, false, schedule.event,
                     [&](cl_event* event) { enqueue(schedule.with(event), direction, part, host); });
  return CL_SUCCESS;
}

cl_int manual::clEnqueueReadBuffer(cl_command_queue command_queue, cl_mem buffer, cl_bool blocking_read, size_t offset,
                                   size_t size, void* ptr, cl_uint num_events_in_wait_list,
                                   const cl_event* event_wait_list, cl_event* event) {
  return transfer_linear({command_queue, blocking_read, num_events_in_wait_list, event_wait_list, event},
                         Direction::kToHost, buffer, offset, size, ptr);
}

cl_int manual::clEnqueueWriteBuffer(cl_command_queue command_queue, cl_mem buffer, cl_bool blocking_write,
                                    size_t offset, size_t size, const void* ptr, cl_uint num_events_in_wait_list,
                                    const cl_event* event_wait_list, cl_event* event) {
  return transfer_linear({command_queue, blocking_write, num_events_in_wait_list, event_wait_list, event},
                         Direction::kToDevice, buffer, offset, size, ptr);
}

cl_int manual::clEnqueueReadBufferRect(cl_command_queue command_queue, cl_mem buffer, cl_bool blocking_read,
                                       const size_t* buffer_origin, const size_t* host_origin, const size_t* region,
                                       size_t buffer_row_pitch, size_t buffer_slice_pitch, size_t host_row_pitch,
                                       size_t host_slice_pitch, void* ptr, cl_uint num_events_in_wait_list,
                                       const cl_event* event_wait_list, cl_event* event) {
  return transfer_rectangle({command_queue, blocking_read, num_events_in_wait_list, event_wait_list, event},
                            Direction::kToHost, buffer, region, {buffer_origin, buffer_row_pitch, buffer_slice_pitch},
                            {host_origin, host_row_pitch, host_slice_pitch}, ptr);
}

cl_int manual::clEnqueueWriteBufferRect(cl_command_queue command_queue, cl_mem buffer, cl_bool blocking_write,
                                        const size_t* buffer_origin, const size_t* host_origin, const size_t* region,
                                        size_t buffer_row_pitch, size_t buffer_slice_pitch, size_t host_row_pitch,
                                        size_t host_slice_pitch, const void* ptr, cl_uint num_events_in_wait_list,
                                        const cl_event* event_wait_list, cl_event* event) {
  return transfer_rectangle({command_queue, blocking_write, num_events_in_wait_list, event_wait_list, event},
                            Direction::kToDevice, buffer, region, {buffer_origin, buffer_row_pitch, buffer_slice_pitch},
                            {host_origin, host_row_pitch, host_slice_pitch}, ptr);
}

cl_int manual::clEnqueueReadImage(cl_command_queue command_queue, cl_mem image, cl_bool blocking_read,
                                  const size_t* origin, const size_t* region, size_t row_pitch, size_t slice_pitch,
                                  void* ptr, cl_uint num_events_in_wait_list, const cl_event* event_wait_list,
                                  cl_event* event) {
  return transfer_image({command_queue, blocking_read, num_events_in_wait_list, event_wait_list, event},
                        Direction::kToHost, image, origin, region, row_pitch, slice_pitch, ptr);
}

cl_int manual::clEnqueueWriteImage(cl_command_queue command_queue, cl_mem image, cl_bool blocking_write,
                                   const size_t* origin, const size_t* region, size_t input_row_pitch,
                                   size_t input_slice_pitch, const void* ptr, cl_uint num_events_in_wait_list,
                                   const cl_event* event_wait_list, cl_event* event) {
  return transfer_image({command_queue, blocking_write, num_events_in_wait_list, event_wait_list, event},
                        Direction::kToDevice, image, origin, region, input_row_pitch, input_slice_pitch, ptr);
}

std::optional<ValidationKey> key::clEnqueueFillBuffer(cl_mem buffer, const void* pattern, size_t pattern_size,
                                                      size_t offset, size_t size) {
  if (!holds(*buffer, offset, size) || pattern == nullptr || pattern_size == 0 || offset % pattern_size != 0 ||
      size % pattern_size != 0)
    return std::nullopt;
  return ValidationKey().add(buffer->traits, pattern_size);
}

std::optional<ValidationKey> key::clEnqueueCopyBuffer(cl_mem src_buffer, cl_mem dst_buffer, size_t src_offset,
                                                      size_t dst_offset, size_t size) {
  if (!holds(*src_buffer, src_offset, size) || !holds(*dst_buffer, dst_offset, size)) return std::nullopt;
  const auto whole = [](cl_mem buffer) { return buffer->parent ? buffer->parent.get() : buffer; };
  const auto [low, high] = std::minmax({src_buffer->origin + src_offset, dst_buffer->origin + dst_offset});
  const bool is_one = whole(src_buffer) == whole(dst_buffer);
  if (is_one && (high - low < size || src_buffer != dst_buffer)) return std::nullopt;
  return ValidationKey().add(src_buffer->traits, dst_buffer->traits).add(is_one ? 1 : 0);
}

cl_int manual::clEnqueueFillBuffer(cl_command_queue command_queue, cl_mem buffer, const void* pattern,
                                   size_t pattern_size, size_t offset, size_t size, cl_uint num_events_in_wait_list,
                                   const cl_event* event_wait_list, cl_event* event) {
  // A pattern that is too long is not read, and the driver rejects the call for either reason with the same code.
  return forward::clEnqueueFillBuffer(command_queue, buffer, pattern_size <= sizeof(cl_long16) ? pattern : nullptr,
                                      pattern_size, offset, size, num_events_in_wait_list, event_wait_list, event);
}

cl_int manual::clEnqueueFillImage(cl_command_queue command_queue, cl_mem image, const void* fill_color,
                                  const size_t* origin, const size_t* region, cl_uint num_events_in_wait_list,
                                  const cl_event* event_wait_list, cl_event* event) {
  // A depth image's colour is one float, not four.
  cl_float4 depth{};
  if (fill_color != nullptr && check(image).image && image->image->is_depth) {
    fill_color = std::memcpy(&depth, fill_color, sizeof(cl_float));
  }
  return forward::clEnqueueFillImage(command_queue, image, fill_color, origin, region, num_events_in_wait_list,
                                     event_wait_list, event);
}

}  // namespace calrun::shim::opencl
