#pragma once

#include "shim/core/host_region.h"
#include "shim/opencl/marshallers.h"

namespace calrun::shim::opencl {

// The parameters that every transfer and map ends with.
struct Schedule {
  cl_command_queue queue;
  cl_bool blocking;
  cl_uint wait_count;
  const cl_event* wait_list;
  cl_event* event;

  Schedule with(cl_event* other_event) const { return {queue, blocking, wait_count, wait_list, other_event}; }
};

// Bytes or pixels that have been checked against their memory object.
struct Part {
  // None for shared virtual memory.
  cl_mem memory;
  DeviceRegion region;

  // These throw the API's code for a part that is not within the object.
  static Part of_buffer(cl_mem buffer, size_t offset, size_t size);
  static Part of_image(cl_mem image, const size_t* origin, const size_t* extent);
};

// The memory at `start` that holds an image's part, laid out with `pitches`.
HostRegion host_region_of(const Part& part, const void* start, const ImageLayout& pitches);

// In maps.cpp. Throws what the API says of these.
void check_map(size_t size, cl_map_flags flags);
// A command that moves nothing, and completes when a real one with this schedule could start. It never blocks.
void enqueue_placeholder(const Schedule& schedule);
// The same, for one that the application asked for.
cl_int enqueue_nothing(cl_command_type type, const Schedule& schedule);

cl_int transfer(const Schedule& schedule, Direction direction, const Part& part, HostRegion host);

}  // namespace calrun::shim::opencl
