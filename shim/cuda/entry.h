#pragma once

#include <atomic>
#include <exception>
#include <string>
#include <utility>

#include "generated/cuda/ops.h"
#include "generated/cuda/table.h"
#include "protocol/cuda/result.h"
#include "protocol/cuda/wire_types.h"
#include "shim/core/entry.h"

namespace calrun::shim::cuda {

using namespace calrun::cuda;

using DispatchTable = FunctionTable;
extern const DispatchTable kDispatchTable;

// While one lives, the calling thread's null stream is its own default stream.
class TwinScope {
 public:
  TwinScope() : was_open_(std::exchange(is_open, true)) {}
  TwinScope(const TwinScope&) = delete;
  TwinScope& operator=(const TwinScope&) = delete;
  ~TwinScope() { is_open = was_open_; }

  static inline thread_local bool is_open = false;

 private:
  bool was_open_;
};

// Null for a code that the headers do not have.
const char* name_of(CUresult status);

CUresult status_of_exception(const char* function);
void note_failure(const char* function, CUresult status);

template <class Result, class Body>
Result guard(const char* function, std::nullptr_t /*no_error_parameter*/, const Body& body) {
  CUresult status = CUDA_SUCCESS;
  try {
    status = body();
  } catch (const std::exception&) {
    status = status_of_exception(function);
  }
  if (status != CUDA_SUCCESS && status != CUDA_ERROR_NOT_READY) note_failure(function, status);
  return status;
}

}  // namespace calrun::shim::cuda
