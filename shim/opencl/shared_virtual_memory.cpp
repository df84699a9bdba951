#include "shim/opencl/shared_virtual_memory.h"

#include "protocol/base/log.h"
#include "shim/opencl/capabilities.h"
#include "shim/opencl/marshallers.h"

namespace calrun::shim::opencl {

bool shares_pages(cl_device_id device) { return (svm_of(device) & CL_DEVICE_SVM_FINE_GRAIN_BUFFER) != 0; }

bool shares_pages(cl_context context) {
  return std::ranges::all_of(context->devices, [](const auto& device) { return shares_pages(device.get()); });
}

cl_device_svm_capabilities svm_of(cl_device_id device) {
  const auto offered = info<cl_device_svm_capabilities>(forward::clGetDeviceInfo, device, CL_DEVICE_SVM_CAPABILITIES);
  return offered & (is_cpu(device) ? ~cl_device_svm_capabilities{CL_DEVICE_SVM_FINE_GRAIN_SYSTEM}
                                   : CL_DEVICE_SVM_COARSE_GRAIN_BUFFER);
}

void* SharedVirtualMemory::allocate(cl_context context, size_t size) {
  const std::lock_guard lock(mutex_);
  context_ = context;
  const auto grow = [this](size_t bytes) { return add_segment(bytes); };
  Block block(heaps_.try_emplace(context->identity_in_worker(), Heap::over(context->owner->connection.segments(), grow))
                  .first->second,
              size);
  block.show_to_application();
  Client& client = *context->owner;
  const auto address = reinterpret_cast<uintptr_t>(block.data());
  if (!client.connection.has_memory_limit()) {
    client.post(Op::kCountSvm, address, context->id, size);
  } else {
    client.call(Op::kCountSvm, address, context->id, size);
  }
  has_been_used_ = true;
  return allocations_.emplace(block.data(), std::move(block)).first->second.data();
}

void SharedVirtualMemory::free(void* pointer) {
  const std::lock_guard lock(mutex_);
  if (allocations_.erase(static_cast<const std::byte*>(pointer)) == 0) return;
  try {
    Client::get().post(Op::kCountSvm, reinterpret_cast<uintptr_t>(pointer), ObjectId());
  } catch (const Disconnected&) {
    // A program may still clean up.
  }
}

bool SharedVirtualMemory::contains(const void* start, size_t size) {
  const auto* first = static_cast<const std::byte*>(start);
  const std::lock_guard lock(mutex_);
  const auto below = allocations_.lower_bound(first);
  if (below == allocations_.end()) return false;
  const auto offset = static_cast<size_t>(first - below->first);
  return offset <= below->second.ref().size && size <= below->second.ref().size - offset;
}

Place SharedVirtualMemory::add_segment(size_t size) {
  Client& client = *context_->owner;
  // The driver's address may be taken here. The worker keeps such allocations meanwhile, so the next is elsewhere.
  for (size_t tries = 1;; ++tries) {
    const auto address = client.call(Op::kReserveSvm, context_->id, size).payload.get<uintptr_t>();
    try {
      const Place start = client.connection.segments().add(size, reinterpret_cast<void*>(address));
      client.call(Op::kShareSvm, BlockRef{start.segment, 0, size});
      return start;
    } catch (const Error& error) {
      if (tries == kMostSvmTries) throw;
      log::debug("trying another address for shared virtual memory: {}", error.what());
    }
  }
}

}  // namespace calrun::shim::opencl
