#pragma once

#include <atomic>
#include <exception>

#include "generated/opencl/ops.h"
#include "protocol/base/log.h"
#include "protocol/opencl/result.h"
#include "shim/core/entry.h"

namespace calrun::shim::opencl {

using namespace calrun::opencl;

using DispatchTable = cl_icd_dispatch;
extern const DispatchTable kDispatchTable;
// What a loader finds through a handle. It is that table, with room for the functions of versions after our headers'.
inline std::array<void*, 256> loaders_table;
void fill_loaders_table();

// By which a loader asks a driver for its platforms.
inline constexpr std::string_view kDriversEntry = "clIcdGetPlatformIDsKHR";

template <class Result, class Body>
Result guard(const char* function, cl_int* errcode_ret, const Body& body) {
  try {
    if (errcode_ret != nullptr) *errcode_ret = CL_SUCCESS;
    return body();
  } catch (const std::exception&) {
    return calrun::opencl::failed<Result>(status_of_exception(function, kCodes, true), errcode_ret);
  }
}

}  // namespace calrun::shim::opencl
