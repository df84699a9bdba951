#pragma once

#include <cstddef>
#include <type_traits>

#include "protocol/level_zero/api.h"
#include "protocol/level_zero/descriptor.h"

namespace calrun::level_zero {

// What an entry point returns when it fails with `status`.
template <class Result>
Result failed(ze_result_t status, std::nullptr_t /*no_error_parameter*/) {
  if constexpr (std::is_same_v<Result, ze_result_t>) {
    return status;
  } else {
    return Result();
  }
}

inline constexpr ze_result_t kNotSupported = ZE_RESULT_ERROR_UNSUPPORTED_FEATURE;
inline constexpr ze_result_t kDeviceLost = ZE_RESULT_ERROR_DEVICE_LOST;

inline constexpr ErrorCodes kCodes{
    kNotSupported, ZE_RESULT_ERROR_INVALID_SIZE,  ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY,
    kDeviceLost,   ZE_RESULT_ERROR_UNINITIALIZED, [](int32_t status) { return status == kDeviceLost; }};

}  // namespace calrun::level_zero
