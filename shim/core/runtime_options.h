#pragma once

#include "protocol/options.h"

namespace calrun::shim {

// This process's, as they are now. The reference stays valid. The first call throws Error if they are wrong.
const RuntimeOptions& runtime_options();

}  // namespace calrun::shim
