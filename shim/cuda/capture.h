#pragma once

#include "shim/cuda/contexts.h"

namespace calrun::shim::cuda {

// Needs no round trip while the process captures nothing.
bool is_capturing(CUstream stream);
// Throws, and spoils the captures, if their modes forbid this thread a call that might synchronise.
void require_safe_in_capture();

void forget_capture_of(CUstream destroyed);
void forget_captures_of(const Context& destroyed);

}  // namespace calrun::shim::cuda
