#pragma once

#include "daemon/opencl/client.h"
#include "protocol/opencl/transfer_plan.h"

namespace calrun::worker::opencl {

// One read or write of the driver's, of any geometry.
struct DeviceCopy {
  // Throws unless the region's memory is the client's.
  static DeviceCopy of(Client& client, const DeviceRegion& region_untrusted, Direction direction);

  // How many bytes the driver would span on the other side. Pitches of 0 leave no gaps.
  size_t reach(const AddressedRegion& other) const;
  cl_int enqueue(cl_command_queue queue, const AddressedRegion& other, cl_uint wait_count, const cl_event* wait_list,
                 cl_event* event) const;

  DeviceRegion region;
  Direction direction = Direction::kToDevice;
  cl_mem memory = nullptr;
  bool has_usm = false;
};

}  // namespace calrun::worker::opencl
