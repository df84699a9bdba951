// The calls that launch, copy and wait.

#include "shim/core/call_scope.h"
#include "shim/opencl/direct/hooks.h"
#include "shim/opencl/direct/process.h"

namespace calrun::shim::opencl {
namespace {

Fence fence_in(cl_command_queue queue) {
  cl_event made = nullptr;
  if (vendor.clEnqueueMarkerWithWaitList(queue, 0, nullptr, &made) != CL_SUCCESS) return nullptr;
  vendor.clFlush(queue);
  return [marker = std::shared_ptr<_cl_event>(made, vendor.clReleaseEvent)] {
    cl_int status = CL_COMPLETE;
    vendor.clGetEventInfo(marker.get(), CL_EVENT_COMMAND_EXECUTION_STATUS, sizeof status, &status, nullptr);
    return status <= CL_COMPLETE;
  };
}

template <class Size>
cl_int count_copy(hook::Call call, cl_bool blocks, const Size& size) {
  DirectProcess& process = DirectProcess::get();
  const cl_int status = blocks != CL_FALSE ? process.show_waiting(call) : call();
  if (status != CL_SUCCESS) return status;
  process.record.bytes_moved.add_from_any_thread(size());
  if (blocks != CL_FALSE) process.note_wait();
  return CL_SUCCESS;
}

}  // namespace

cl_int hook::launch(Call call, cl_command_queue queue, cl_kernel kernel) {
  DirectProcess& process = DirectProcess::get();
  if (kernel != nullptr)
    CallScope::note_kernel([&] { return info_string(vendor.clGetKernelInfo, kernel, CL_KERNEL_FUNCTION_NAME); });
  process.record.launches.add_from_any_thread();
  return process.launch(
      [&] { return &process.device(info<cl_device_id>(vendor.clGetCommandQueueInfo, queue, CL_QUEUE_DEVICE)); },
      [&] { return fence_in(queue); }, call);
}

cl_int hook::wait(Call call) {
  DirectProcess& process = DirectProcess::get();
  const cl_int status = process.show_waiting(call);
  process.note_wait();
  return status;
}

// A fence would keep the queue and its context.
cl_int hook::release_queue(Call call) {
  if (DirectProcess* process = PerProcess<DirectProcess>::find()) process->tenant.scheduler.clear();
  return call();
}

cl_int hook::copy(Call call, size_t bytes, cl_bool blocks) {
  return count_copy(call, blocks, [&] { return bytes; });
}

cl_int hook::copy(Call call, const size_t* region, cl_bool blocks, cl_mem image) {
  return count_copy(call, blocks, [&] {
    size_t element = 1;
    if (image != nullptr) vendor.clGetImageInfo(image, CL_IMAGE_ELEMENT_SIZE, sizeof element, &element, nullptr);
    return region[0] * region[1] * region[2] * element;
  });
}

}  // namespace calrun::shim::opencl
