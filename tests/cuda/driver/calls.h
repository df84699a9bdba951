#pragma once

// What the generated entry points need. Each makes a Call, and runs the function of its own name in this namespace.

#include <span>

#include "protocol/cuda/api.h"

namespace calrun::test_driver {

struct CallSite {
  const char* name;
  const char* base_name;
  bool per_thread_default_stream;
  bool needs_init;
};

// Holds the driver's one lock. Throws if the call is not allowed now, or is chosen to fail.
class Call {
 public:
  explicit Call(const CallSite& site);
  Call(const Call&) = delete;
  ~Call();
};

// Logs the exception in flight and gives its code. Call it without the lock.
CUresult report_failure(const CallSite& site);

// All that a call does if the driver leaves it out.
CUresult refuse_call(const CallSite& site);

struct Symbol {
  const char* base_name;
  int first_version;
  bool per_thread_default_stream;
  void* address;
};

std::span<const Symbol> symbols();
// In checkpoints.cpp.
void await_unlock();

// Null for an unknown code.
const char* error_name(int code);

}  // namespace calrun::test_driver
