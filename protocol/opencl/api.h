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

// These have changed between the revisions of cl_khr_command_buffer, so they are declared below, whatever the headers'
// is.
#define clCommandBarrierWithWaitListKHR headers_clCommandBarrierWithWaitListKHR
#define clCommandCopyBufferKHR headers_clCommandCopyBufferKHR
#define clCommandCopyBufferRectKHR headers_clCommandCopyBufferRectKHR
#define clCommandCopyBufferToImageKHR headers_clCommandCopyBufferToImageKHR
#define clCommandCopyImageKHR headers_clCommandCopyImageKHR
#define clCommandCopyImageToBufferKHR headers_clCommandCopyImageToBufferKHR
#define clCommandFillBufferKHR headers_clCommandFillBufferKHR
#define clCommandFillImageKHR headers_clCommandFillImageKHR
#define clCommandSVMMemcpyKHR headers_clCommandSVMMemcpyKHR
#define clCommandSVMMemFillKHR headers_clCommandSVMMemFillKHR
#include <CL/cl_icd.h>
#undef clCommandBarrierWithWaitListKHR
#undef clCommandCopyBufferKHR
#undef clCommandCopyBufferRectKHR
#undef clCommandCopyBufferToImageKHR
#undef clCommandCopyImageKHR
#undef clCommandCopyImageToBufferKHR
#undef clCommandFillBufferKHR
#undef clCommandFillImageKHR
#undef clCommandSVMMemcpyKHR
#undef clCommandSVMMemFillKHR

#ifdef __cplusplus
extern "C" {
#endif

// As they are from revision 0.9.5 on. Earlier ones lack `properties`.
#define CALRUN_RECORDED(name, ...)                                                                                   \
  cl_int name(cl_command_buffer_khr command_buffer, cl_command_queue command_queue, const cl_properties* properties, \
              __VA_ARGS__)
#define CALRUN_SYNC_POINTS                                                                                            \
  cl_uint num_sync_points_in_wait_list, const cl_sync_point_khr *sync_point_wait_list, cl_sync_point_khr *sync_point, \
      cl_mutable_command_khr *mutable_handle
CALRUN_RECORDED(clCommandBarrierWithWaitListKHR, CALRUN_SYNC_POINTS);
CALRUN_RECORDED(clCommandCopyBufferKHR, cl_mem src_buffer, cl_mem dst_buffer, size_t src_offset, size_t dst_offset,
                size_t size, CALRUN_SYNC_POINTS);
CALRUN_RECORDED(clCommandCopyBufferRectKHR, cl_mem src_buffer, cl_mem dst_buffer, const size_t* src_origin,
                const size_t* dst_origin, const size_t* region, size_t src_row_pitch, size_t src_slice_pitch,
                size_t dst_row_pitch, size_t dst_slice_pitch, CALRUN_SYNC_POINTS);
CALRUN_RECORDED(clCommandCopyBufferToImageKHR, cl_mem src_buffer, cl_mem dst_image, size_t src_offset,
                const size_t* dst_origin, const size_t* region, CALRUN_SYNC_POINTS);
CALRUN_RECORDED(clCommandCopyImageKHR, cl_mem src_image, cl_mem dst_image, const size_t* src_origin,
                const size_t* dst_origin, const size_t* region, CALRUN_SYNC_POINTS);
CALRUN_RECORDED(clCommandCopyImageToBufferKHR, cl_mem src_image, cl_mem dst_buffer, const size_t* src_origin,
                const size_t* region, size_t dst_offset, CALRUN_SYNC_POINTS);
CALRUN_RECORDED(clCommandFillBufferKHR, cl_mem buffer, const void* pattern, size_t pattern_size, size_t offset,
                size_t size, CALRUN_SYNC_POINTS);
CALRUN_RECORDED(clCommandFillImageKHR, cl_mem image, const void* fill_color, const size_t* origin, const size_t* region,
                CALRUN_SYNC_POINTS);
CALRUN_RECORDED(clCommandSVMMemcpyKHR, void* dst_ptr, const void* src_ptr, size_t size, CALRUN_SYNC_POINTS);
CALRUN_RECORDED(clCommandSVMMemFillKHR, void* svm_ptr, const void* pattern, size_t pattern_size, size_t size,
                CALRUN_SYNC_POINTS);
#undef CALRUN_RECORDED
#undef CALRUN_SYNC_POINTS

// Khronos's headers lack these.
cl_int clSetContentSizeBufferPoCL(cl_mem buffer, cl_mem content_size_buffer);
cl_int clGetDeviceGlobalVariablePointerINTEL(cl_device_id device, cl_program program, const char* name,
                                             size_t* size_ret, void** pointer_ret);

#ifdef __cplusplus
}
#endif
