#include "protocol/base/log.h"
#include "shim/opencl/capabilities.h"
#include "shim/opencl/marshallers.h"

namespace calrun::shim::opencl {
namespace {

cl_command_queue on_device(cl_command_queue queue, cl_device_id device, cl_command_queue_properties properties,
                           bool has_other_properties = false) {
  queue->device = device;
  queue->is_in_order = (properties & CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE) == 0;
  queue->is_profiled = (properties & CL_QUEUE_PROFILING_ENABLE) != 0;
  // A family of queues may lack some commands.
  queue->traits = has_other_properties
                      ? queue->id.bits()
                      : ValidationKey().add(queue->context->id.bits(), device->id.bits()).add(properties).digest();
  return queue;
}

// Before the driver sees it: PoCL 3.1 aborts, which would end every client of the worker.
void refuse_device_queue(cl_command_queue_properties properties) {
  if ((properties & CL_QUEUE_ON_DEVICE) == 0) return;
  log::warning("CL_QUEUE_ON_DEVICE is refused: device-side queues are not forwarded");
  throw Failure(CL_INVALID_QUEUE_PROPERTIES);
}

}  // namespace

cl_command_queue manual::clCreateCommandQueue(cl_context context, cl_device_id device,
                                              cl_command_queue_properties properties, cl_int* errcode_ret) {
  return on_device(forward::clCreateCommandQueue(context, device, properties, errcode_ret), device, properties);
}

cl_command_queue manual::clCreateCommandQueueWithProperties(cl_context context, cl_device_id device,
                                                            const cl_queue_properties* properties,
                                                            cl_int* errcode_ret) {
  cl_command_queue_properties bits = 0;
  for (size_t i = 0; i < length_of(properties); i += 2) {
    if (properties[i] == CL_QUEUE_PROPERTIES) bits |= properties[i + 1];
  }
  refuse_device_queue(bits);
  return on_device(forward::clCreateCommandQueueWithProperties(context, device, properties, errcode_ret), device, bits,
                   length_of(properties) > (bits != 0 ? 2 : 0));
}

cl_command_queue manual::clCreateCommandQueueWithPropertiesKHR(cl_context context, cl_device_id device,
                                                               const cl_queue_properties_khr* properties,
                                                               cl_int* errcode_ret) {
  require(has_core_twins(&check(device)), kNotSupported);
  return manual::clCreateCommandQueueWithProperties(context, device, properties, errcode_ret);
}

cl_int manual::clReleaseCommandQueue(cl_command_queue command_queue) {
  try {
    // The API promises this, and the queue's events may keep the real release far off.
    manual::clFlush(command_queue);
  } catch (const Disconnected&) {
    // A program may still clean up.
  }
  return release(command_queue);
}

cl_int manual::clGetCommandQueueInfo(cl_command_queue command_queue, cl_command_queue_info param_name,
                                     size_t param_value_size, void* param_value, size_t* param_value_size_ret) {
  const InfoTarget target{param_value_size, param_value, param_value_size_ret};
  if (param_name == CL_QUEUE_DEVICE) return target.give(check(command_queue).device);
  return answer(target, forward::clGetCommandQueueInfo, command_queue, param_name, CL_QUEUE_CONTEXT,
                CL_QUEUE_REFERENCE_COUNT);
}

cl_int manual::clFlush(cl_command_queue command_queue) {
  Client& client = Client::get();
  client.post(Op::kFlush, client.check(command_queue).id);
  return CL_SUCCESS;
}

cl_int manual::clFinish(cl_command_queue command_queue) {
  Client& client = Client::get();
  Connection& connection = client.connection;
  const ObjectId queue = client.check(command_queue).id;
  const Completion finished(connection.completions());
  client.post(Op::kFinish, queue, finished.token());
  if (connection.await(finished, Connection::Help::kWithCallbacks) != CL_SUCCESS) {
    // Only the driver knows what its clFinish makes of a failure.
    client.call(Op::kFinishInDriver, queue);
    connection.drain();
  }
  client.report_deferred_error();
  return CL_SUCCESS;
}

// OpenCL 1.2 replaced these three with the calls that stand in for them here.

cl_int manual::clEnqueueMarker(cl_command_queue command_queue, cl_event* event) {
  check(command_queue);
  require(event != nullptr, CL_INVALID_VALUE);
  return forward::clEnqueueMarkerWithWaitList(command_queue, 0, nullptr, event);
}

cl_int manual::clEnqueueBarrier(cl_command_queue command_queue) {
  return forward::clEnqueueBarrierWithWaitList(command_queue, 0, nullptr, nullptr);
}

cl_int manual::clEnqueueWaitForEvents(cl_command_queue command_queue, cl_uint num_events, const cl_event* event_list) {
  check(command_queue);
  require(num_events != 0 && event_list != nullptr, CL_INVALID_VALUE);
  for (cl_event event : std::span(event_list, num_events)) check(event);
  return forward::clEnqueueBarrierWithWaitList(command_queue, num_events, event_list, nullptr);
}

}  // namespace calrun::shim::opencl
