#pragma once

#include "generated/cuda/routes.h"

namespace calrun::shim::cuda {

// What the process has learned from the driver itself before its route was chosen.
struct EarlyAnswers {
  // Its version, which must not change afterwards.
  std::atomic<bool> has_told_version{false};
  // A function that is newer than calrun's headers.
  std::atomic<bool> has_given_newer_function{false};
};
inline constinit EarlyAnswers early_answers;

// Whether the program is bound to the call for that, or has looked it up.
bool may_make_ipc_handles();

}  // namespace calrun::shim::cuda
