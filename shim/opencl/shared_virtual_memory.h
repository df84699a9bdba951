#pragma once

#include <map>
#include <mutex>
#include <vector>

#include "protocol/opencl/api.h"
#include "shim/core/heap.h"

namespace calrun::shim::opencl {

// What of the driver's SVM works through the service.
cl_device_svm_capabilities svm_of(cl_device_id device);
// The driver's pages can be shared only where the device is the host's CPU. For any other, see DeviceMemory.
bool shares_pages(cl_device_id device);
bool shares_pages(cl_context context);

// This process's SVM allocations. They are carved from segments that lie, in the client and in the worker, at the
// address of an allocation of the driver's, so pointers mean the same on both sides and inside the memory itself.
class SharedVirtualMemory {
 public:
  void* allocate(cl_context context, size_t size);
  void free(void* pointer);
  bool has_been_used() const { return has_been_used_.load(std::memory_order_relaxed); }
  // Whether these bytes lie within one allocation.
  bool contains(const void* start, size_t size = 0);

 private:
  Place add_segment(size_t size);

  std::atomic<bool> has_been_used_{false};
  std::mutex mutex_;
  // Whichever allocates.
  cl_context context_ = nullptr;
  std::map<std::vector<uint64_t>, Heap> heaps_;
  std::map<const std::byte*, Block, std::greater<>> allocations_;
};

}  // namespace calrun::shim::opencl
