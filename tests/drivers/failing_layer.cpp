// A layer for the worker's OpenCL loader, under which the second launch runs out of resources.

#include <algorithm>
#include <atomic>

#include "protocol/environment.h"
#include "protocol/opencl/api.h"
// It needs the version that the header above chooses.
#include <CL/cl_layer.h>

namespace {

const cl_icd_dispatch* below = nullptr;
cl_icd_dispatch own{};

cl_int launch(cl_command_queue queue, cl_kernel kernel, cl_uint dimensions, const size_t* offsets, const size_t* global,
              const size_t* local, cl_uint count, const cl_event* waits, cl_event* event) {
  static std::atomic<int> launches{0};
  // A client that opens the loader gets the layer too.
  if (getenv(calrun::kInsideWorkerVariable) != nullptr && ++launches == 2) return CL_OUT_OF_RESOURCES;
  return below->clEnqueueNDRangeKernel(queue, kernel, dimensions, offsets, global, local, count, waits, event);
}

}  // namespace

cl_int clGetLayerInfo(cl_layer_info param_name, size_t /*param_value_size*/, void* param_value,
                      size_t* param_value_size_ret) {
  if (param_name != CL_LAYER_API_VERSION) return CL_INVALID_VALUE;
  if (param_value != nullptr) *static_cast<cl_layer_api_version*>(param_value) = CL_LAYER_API_VERSION_100;
  if (param_value_size_ret != nullptr) *param_value_size_ret = sizeof(cl_layer_api_version);
  return CL_SUCCESS;
}

cl_int clInitLayer(cl_uint num_entries, const cl_icd_dispatch* target_dispatch, cl_uint* num_entries_ret,
                   const cl_icd_dispatch** layer_dispatch_ret) {
  below = target_dispatch;
  own.clEnqueueNDRangeKernel = launch;
  *num_entries_ret = std::min<cl_uint>(num_entries, sizeof own / sizeof(void*));
  *layer_dispatch_ret = &own;
  return CL_SUCCESS;
}
