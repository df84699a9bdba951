#pragma once

// The OpenCL headers as every part of calrun, and the generator, sees them.

#define CL_TARGET_OPENCL_VERSION 300
#define CL_USE_DEPRECATED_OPENCL_1_0_APIS
#define CL_USE_DEPRECATED_OPENCL_1_1_APIS
#define CL_USE_DEPRECATED_OPENCL_1_2_APIS
#define CL_USE_DEPRECATED_OPENCL_2_0_APIS
#define CL_USE_DEPRECATED_OPENCL_2_1_APIS
#define CL_USE_DEPRECATED_OPENCL_2_2_APIS
#define CL_ENABLE_BETA_EXTENSIONS

#include <CL/cl_icd.h>

// Khronos's headers lack it.
#ifdef __cplusplus
extern "C"
#endif
    cl_int
    clSetContentSizeBufferPoCL(cl_mem buffer, cl_mem content_size_buffer);
