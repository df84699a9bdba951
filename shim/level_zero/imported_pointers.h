#pragma once

namespace calrun::shim::level_zero {

// Whether it lies in ordinary memory that the program has imported with Intel's function.
bool is_imported(const void* address);

}  // namespace calrun::shim::level_zero
