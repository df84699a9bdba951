#pragma once

#include <atomic>
#include <exception>
#include <string>
#include <utility>

#include "generated/level_zero/ops.h"
#include "generated/level_zero/table.h"
#include "protocol/level_zero/wire_types.h"
#include "shim/core/entry.h"

namespace calrun::shim::level_zero {

using namespace calrun::level_zero;

using DispatchTable = FunctionTable;
extern const DispatchTable kDispatchTable;

ze_result_t status_of_exception(const char* function);

template <class Result, class Body>
Result guard(const char* function, std::nullptr_t no_error_parameter, const Body& body) {
  try {
    return body();
  } catch (const std::exception&) {
    return failed<Result>(status_of_exception(function), no_error_parameter);
  }
}

}  // namespace calrun::shim::level_zero
