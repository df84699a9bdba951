#pragma once

#include <cstddef>

#include "protocol/cuda/api.h"
#include "protocol/cuda/descriptor.h"

namespace calrun::cuda {

// What an entry point returns when it fails with `status`.
template <class Result>
Result failed(CUresult status, std::nullptr_t /*no_error_parameter*/) {
  return status;
}

inline constexpr CUresult kNotSupported = CUDA_ERROR_NOT_SUPPORTED;
inline constexpr CUresult kDeviceLost = CUDA_ERROR_DEVICE_UNAVAILABLE;

// After one of these the context is of no more use, by the driver's documentation.
constexpr bool is_sticky(int status) {
  return status == CUDA_ERROR_ECC_UNCORRECTABLE || status == CUDA_ERROR_NVLINK_UNCORRECTABLE ||
         status == CUDA_ERROR_CONTAINED || status == CUDA_ERROR_ILLEGAL_ADDRESS ||
         status == CUDA_ERROR_LAUNCH_TIMEOUT || status == CUDA_ERROR_ASSERT ||
         status == CUDA_ERROR_TENSOR_MEMORY_LEAK ||
         (status >= CUDA_ERROR_HARDWARE_STACK_ERROR && status <= CUDA_ERROR_LAUNCH_FAILED);
}

inline constexpr ErrorCodes kCodes{kNotSupported, CUDA_ERROR_INVALID_VALUE, CUDA_ERROR_OUT_OF_MEMORY,
                                   kDeviceLost,   CUDA_ERROR_NO_DEVICE,     is_sticky};

}  // namespace calrun::cuda
