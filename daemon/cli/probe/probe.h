#pragma once

#include <dlfcn.h>

#include <functional>
#include <vector>

#include "daemon/cli/probe/steps.h"
#include "protocol/base/error.h"
#include "protocol/base/text.h"
#include "protocol/config/api.h"

namespace calrun::probe {

struct FoundDevice {
  std::string description;
  bool is_gpu;
  bool is_first_of_driver;
  // Throws Error.
  std::function<Bench()> set_up;
};

// What an API's folder has for the probe.
struct ApiProbe {
  // It prints a line for each driver, and throws Error if there is none that works.
  std::vector<FoundDevice> (*find_devices)(void* library);
  // For a direct client that must choose its devices before it starts its driver: answers it at the inherited socket.
  void (*report_devices)(void* library, bool waits_for_room) = nullptr;
  // For a worker: makes the build that stdin describes, for the sake of the driver's cache.
  void (*build)(void* library) = nullptr;
};

// Sends the supervisor at the inherited socket what failed, or an empty text, or nothing if it could not begin.
[[noreturn]] void run_self_test(const std::function<std::vector<FoundDevice>()>& find_devices);
template <class Function>
Function* function_in(void* library, const char* name) {
  void* found = dlsym(library, name);
  if (found == nullptr) throw Error(text("the library lacks {}", name));
  return reinterpret_cast<Function*>(found);
}

inline void require_zero(int32_t status, const char* name) {
  if (status != 0) throw Error(text("{} fails with error {}", name, describe_status(status)));
}

// These need `library` in scope.
#define CALRUN_FUNCTION(name) function_in<decltype(name)>(library, #name)
#define CALRUN_CHECKED(name, ...) require_zero(CALRUN_FUNCTION(name)(__VA_ARGS__), #name)

}  // namespace calrun::probe
