#pragma once

#include <atomic>

#include "protocol/config/options.h"

namespace calrun::shim {

// Never freed, because a waiting thread may be reading an earlier one. They last across a fork.
inline std::atomic<const RuntimeOptions*> present_options{nullptr};
[[gnu::cold]] const RuntimeOptions& first_options();

// This process's, as they are now. The reference stays valid. The first call throws Error if they are wrong.
inline const RuntimeOptions& runtime_options() {
  // Pairs with the store in change_options().
  const RuntimeOptions* present = present_options.load(std::memory_order_acquire);
  return present != nullptr ? *present : first_options();
}

// From now on, options that only the shared route has get a warning.
void note_direct_route();

}  // namespace calrun::shim
