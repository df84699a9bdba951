#pragma once

// The edge of the shim: no exception crosses an entry point.

#include <atomic>
#include <exception>

#include "protocol/log.h"
#include "protocol/opencl/result.h"

namespace calrun::shim::opencl {

using namespace calrun::opencl;

using DispatchTable = cl_icd_dispatch;
extern const DispatchTable kDispatchTable;
// What a loader finds through a handle. It is that table, with room for the functions of versions after our headers'.
inline std::array<void*, 256> loaders_table;
void fill_loaders_table();

// By which a loader asks a driver for its platforms.
inline constexpr std::string_view kDriversEntry = "clIcdGetPlatformIDsKHR";

// The API's code for the exception being handled. It logs what the code cannot tell.
cl_int status_of_exception(const char* function);

template <class Result, class Body>
Result guard(const char* function, cl_int* errcode_ret, const Body& body) {
  try {
    if (errcode_ret != nullptr) *errcode_ret = CL_SUCCESS;
    return body();
  } catch (const std::exception&) {
    return calrun::opencl::failed<Result>(status_of_exception(function), errcode_ret);
  }
}

template <class Result>
Result refuse(std::atomic_flag& reported, const char* function, const char* reason, cl_int* errcode_ret) {
  if (!reported.test_and_set()) {
    log::error("{} is refused: {}; {}", function, reason, kOtherRoute);
  }
  return calrun::opencl::failed<Result>(calrun::opencl::kNotSupported, errcode_ret);
}

}  // namespace calrun::shim::opencl
