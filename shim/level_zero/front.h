#pragma once

// Level Zero has two fronts: the driver that the loader opens, and the library that is preloaded. They have no
// constructors and need only libc. The first call loads the shim proper.

#include "generated/level_zero/table.h"
#include "protocol/level_zero/result.h"
#include "shim/core/shim_loader.h"

namespace calrun::shim::level_zero {

// For the preloaded front. Null if the shim cannot be loaded, which has then been said once.
inline const FunctionTable* dispatch_table() { return shim_table<FunctionTable>("calrun_level_zero_table"); }

// For the driver. Null also for a loader whose tables are shorter than any that calrun knows.
inline const FunctionTable* functions_for_loader(ze_api_version_t version) {
  const bool is_known = ZE_MAJOR_VERSION(version) == 1 && version >= ZE_API_VERSION_1_4;
  return is_known ? shim_table<FunctionTable>("calrun_level_zero_driver_table") : nullptr;
}

template <class Result>
Result unavailable(std::nullptr_t no_error_parameter) {
  return calrun::level_zero::failed<Result>(ZE_RESULT_ERROR_UNINITIALIZED, no_error_parameter);
}

}  // namespace calrun::shim::level_zero
