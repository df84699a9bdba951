#pragma once

// What the generated entry points need.

#include <level_zero/ze_api.h>

#include <atomic>
#include <mutex>
#include <string_view>
#include <type_traits>

namespace calrun::ze_test {

inline std::atomic<ze_api_version_t> loader_version;

// Holds the driver's lock. Throws if the call comes too early, or is one that CAL_TEST_ZE_FAIL names.
class Call {
 public:
  explicit Call(std::string_view name);

 private:
  std::lock_guard<std::mutex> lock_;
};

// The code for the exception being handled.
ze_result_t current_failure();

// Debian's loader takes an empty slot for an uninitialised driver. A call without a result code cannot refuse.
template <typename Result, typename... Parameters>
void refuse(Result (*&slot)(Parameters...)) {
  if constexpr (std::is_same_v<Result, ze_result_t>) {
    slot = [](Parameters...) { return ZE_RESULT_ERROR_UNSUPPORTED_FEATURE; };
  }
}

}  // namespace calrun::ze_test
