#pragma once

#include <dlfcn.h>

#include <functional>
#include <vector>

#include "daemon/probe/steps.h"
#include "protocol/error.h"
#include "protocol/text.h"

namespace calrun::probe {

struct FoundDevice {
  std::string description;
  bool is_gpu;
  bool is_first_of_driver;
  // Throws Error.
  std::function<Bench()> set_up;
};

// These print a line for each driver. They throw Error if there is none that works.
std::vector<FoundDevice> find_opencl_devices(void* library);
std::vector<FoundDevice> find_cuda_devices(void* library);
std::vector<FoundDevice> find_level_zero_devices(void* library);
// Sends the supervisor at the inherited socket what failed, or an empty text, or nothing if it could not begin.
[[noreturn]] void run_self_test(const std::function<std::vector<FoundDevice>()>& find_devices);
// Answers the direct client at the inherited socket, which must choose its devices before it starts its driver.
void report_cuda_devices(void* library, bool waits_for_room);

template <class Function>
Function* function_in(void* library, const char* name) {
  void* found = dlsym(library, name);
  if (found == nullptr) throw Error(text("the library lacks {}", name));
  return reinterpret_cast<Function*>(found);
}

inline void require_zero(int64_t status, const char* name) {
  if (status != 0)
    throw Error(text("{} fails with error {}", name, status > 0xffff ? text("{:#x}", status) : std::to_string(status)));
}

// These need `library` in scope.
#define CALRUN_FUNCTION(name) function_in<decltype(name)>(library, #name)
#define CALRUN_CHECKED(name, ...) require_zero(CALRUN_FUNCTION(name)(__VA_ARGS__), #name)

}  // namespace calrun::probe
