// cl_khr_command_buffer. Recording a kernel is in kernels.cpp, and the other commands are generated.

#include "shim/opencl/command_buffers.h"

#include "shim/opencl/entry.h"
#include "shim/opencl/marshallers.h"

namespace calrun::shim::opencl {
namespace {

template <auto kForward, class... Rest>
void* without_properties(const char* name, cl_int (* /*declared*/)(cl_command_buffer_khr, cl_command_queue,
                                                                   const cl_properties*, Rest...)) {
  static const auto entry = reinterpret_cast<decltype(kForward)>(extension_function(name));
  return reinterpret_cast<void*>(+[](cl_command_buffer_khr buffer, cl_command_queue queue, Rest... rest) {
    return entry(buffer, queue, nullptr, rest...);
  });
}

}  // namespace

void* command_without_properties(std::string_view name) {
#define CALRUN_OFFER(function) \
  if (name == #function) return without_properties<forward::function>(#function, forward::function)
  CALRUN_OFFER(clCommandBarrierWithWaitListKHR);
  CALRUN_OFFER(clCommandCopyBufferKHR);
  CALRUN_OFFER(clCommandCopyBufferRectKHR);
  CALRUN_OFFER(clCommandCopyBufferToImageKHR);
  CALRUN_OFFER(clCommandCopyImageKHR);
  CALRUN_OFFER(clCommandCopyImageToBufferKHR);
  CALRUN_OFFER(clCommandFillBufferKHR);
  CALRUN_OFFER(clCommandFillImageKHR);
  CALRUN_OFFER(clCommandSVMMemcpyKHR);
  CALRUN_OFFER(clCommandSVMMemFillKHR);
#undef CALRUN_OFFER
  return nullptr;
}

cl_command_buffer_khr manual::clCreateCommandBufferKHR(cl_uint num_queues, const cl_command_queue* queues,
                                                       const cl_command_buffer_properties_khr* properties,
                                                       cl_int* errcode_ret) {
  // More would take cl_khr_command_buffer_multi_device.
  require(num_queues == 1 && queues != nullptr, CL_INVALID_VALUE);
  cl_command_buffer_khr buffer = forward::clCreateCommandBufferKHR(num_queues, queues, properties, errcode_ret);
  buffer->queue = queues[0];
  return buffer;
}

cl_int manual::clEnqueueCommandBufferKHR(cl_uint num_queues, cl_command_queue* queues,
                                         cl_command_buffer_khr command_buffer, cl_uint num_events_in_wait_list,
                                         const cl_event* event_wait_list, cl_event* event) {
  check(command_buffer);
  require(num_queues == (queues != nullptr ? 1U : 0U), CL_INVALID_VALUE);
  Enqueue call(Op::kRunCommandBuffer, queues != nullptr ? queues[0] : command_buffer->queue.get(),
               num_events_in_wait_list, event_wait_list, event);
  call.put_handle(command_buffer);
  call.use_all_of(*command_buffer);
  call.client().device_memory().use_all();
  call.put_value(command_buffer->may_print ? call.client().connection.kernel_output() : Token());
  // The status depends on whether an earlier run has ended.
  call.send_and_wait();
  return call.result();
}

cl_int manual::clGetCommandBufferInfoKHR(cl_command_buffer_khr command_buffer, cl_command_buffer_info_khr param_name,
                                         size_t param_value_size, void* param_value, size_t* param_value_size_ret) {
  const InfoTarget target{param_value_size, param_value, param_value_size_ret};
  check(command_buffer);
  if (param_name == CL_COMMAND_BUFFER_QUEUES_KHR) return target.give(command_buffer->queue.get());
  constexpr cl_command_buffer_info_khr kContext = 0x1299;
  if (param_name == kContext) {
    info<cl_context>(forward::clGetCommandBufferInfoKHR, command_buffer, param_name);
    return target.give(command_buffer->context.get());
  }
  if (param_name == CL_COMMAND_BUFFER_REFERENCE_COUNT_KHR) return target.give(command_buffer->references.load());
  target.forward_to(forward::clGetCommandBufferInfoKHR, command_buffer, param_name);
  // The state may tell the application that a run is complete.
  command_buffer->owner->connection.drain();
  return CL_SUCCESS;
}

}  // namespace calrun::shim::opencl
