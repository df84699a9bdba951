#pragma once

// The edge of the shim: no exception crosses an entry point.

#include <atomic>
#include <exception>
#include <string>
#include <utility>

#include "generated/level_zero/table.h"
#include "protocol/level_zero/wire_types.h"

namespace calrun::shim::level_zero {

using namespace calrun::level_zero;

using DispatchTable = FunctionTable;
extern const DispatchTable kDispatchTable;

// The API's code for the exception being handled. It logs what the code cannot tell.
ze_result_t status_of_exception(const char* function);

template <class Result, class Body>
Result guard(const char* function, std::nullptr_t no_error_parameter, const Body& body) {
  try {
    return body();
  } catch (const std::exception&) {
    return failed<Result>(status_of_exception(function), no_error_parameter);
  }
}

// For a use of a call that cannot be forwarded. Says so once.
[[noreturn]] void refuse(const std::string& what);
void report_refusal(const char* function, const char* reason);

template <class Result>
Result refuse(std::atomic_flag& reported, const char* function, const char* reason, std::nullptr_t no_error_parameter) {
  if (!reported.test_and_set()) report_refusal(function, reason);
  return failed<Result>(kNotSupported, no_error_parameter);
}

}  // namespace calrun::shim::level_zero
