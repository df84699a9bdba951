#pragma once

#include <string>
#include <vector>

#include "generated/level_zero/driver.h"
#include "generated/level_zero/ops.h"
#include "protocol/level_zero/descriptor.h"
#include "protocol/level_zero/wire_types.h"

namespace calrun::worker::level_zero {

using namespace calrun::level_zero;

// The system's loader, which is loaded on first use. Without one, every function fails as not supported.
const Driver& driver();

}  // namespace calrun::worker::level_zero
