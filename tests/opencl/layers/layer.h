#pragma once

// What makes a library a layer for the worker's OpenCL loader. Include it in one file, and define install_layer().

#include <algorithm>

#include "protocol/config/environment.h"
#include "protocol/opencl/api.h"
// It needs the version that the header above chooses.
#include <CL/cl_layer.h>

inline const cl_icd_dispatch* below = nullptr;
void install_layer(cl_icd_dispatch& own);

// NOLINTBEGIN(misc-definitions-in-headers)
cl_int clGetLayerInfo(cl_layer_info param_name, size_t /*param_value_size*/, void* param_value,
                      size_t* param_value_size_ret) {
  if (param_name != CL_LAYER_API_VERSION) return CL_INVALID_VALUE;
  if (param_value != nullptr) *static_cast<cl_layer_api_version*>(param_value) = CL_LAYER_API_VERSION_100;
  if (param_value_size_ret != nullptr) *param_value_size_ret = sizeof(cl_layer_api_version);
  return CL_SUCCESS;
}

cl_int clInitLayer(cl_uint num_entries, const cl_icd_dispatch* target_dispatch, cl_uint* num_entries_ret,
                   const cl_icd_dispatch** layer_dispatch_ret) {
  static cl_icd_dispatch own{};
  below = target_dispatch;
  // A client that opens the loader gets the layer too.
  if (getenv(calrun::kInsideWorkerVariable) != nullptr) install_layer(own);
  *num_entries_ret = std::min<cl_uint>(num_entries, sizeof own / sizeof(void*));
  *layer_dispatch_ret = &own;
  return CL_SUCCESS;
}
// NOLINTEND(misc-definitions-in-headers)
