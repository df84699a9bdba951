#pragma once

#include <type_traits>

#include "protocol/opencl/api.h"
#include "protocol/opencl/descriptor.h"

namespace calrun::opencl {

// What an entry point returns when it fails with `status`.
template <class Result>
Result failed(cl_int status, cl_int* errcode_ret) {
  if (errcode_ret != nullptr) *errcode_ret = status;
  if constexpr (std::is_same_v<Result, cl_int>) {
    return status;
  } else {
    return Result();
  }
}

// OpenCL has no code of its own for either. Every call may return the second.
inline constexpr cl_int kNotSupported = CL_INVALID_OPERATION;
inline constexpr cl_int kDeviceLost = CL_OUT_OF_RESOURCES;

// The code for a handle of this type that is not valid.
template <class Handle>
inline constexpr cl_int kInvalid = CL_INVALID_VALUE;
template <>
inline constexpr cl_int kInvalid<cl_platform_id> = CL_INVALID_PLATFORM;
template <>
inline constexpr cl_int kInvalid<cl_device_id> = CL_INVALID_DEVICE;
template <>
inline constexpr cl_int kInvalid<cl_context> = CL_INVALID_CONTEXT;
template <>
inline constexpr cl_int kInvalid<cl_command_queue> = CL_INVALID_COMMAND_QUEUE;
template <>
inline constexpr cl_int kInvalid<cl_mem> = CL_INVALID_MEM_OBJECT;
template <>
inline constexpr cl_int kInvalid<cl_sampler> = CL_INVALID_SAMPLER;
template <>
inline constexpr cl_int kInvalid<cl_program> = CL_INVALID_PROGRAM;
template <>
inline constexpr cl_int kInvalid<cl_kernel> = CL_INVALID_KERNEL;
template <>
inline constexpr cl_int kInvalid<cl_event> = CL_INVALID_EVENT;
template <>
inline constexpr cl_int kInvalid<cl_command_buffer_khr> = CL_INVALID_COMMAND_BUFFER_KHR;

inline constexpr ErrorCodes kCodes{kNotSupported, CL_INVALID_VALUE, CL_OUT_OF_HOST_MEMORY,
                                   kDeviceLost,   kDeviceLost,      [](int32_t /*status*/) { return false; }};

}  // namespace calrun::opencl
