#pragma once

namespace calrun::shim {

// For an API's front: loads the shim that lies beside it, and returns what the shim's function `getter` returns.
// Null, after one line on stderr, if that fails. Null too inside a worker, which must reach the vendor's driver.
const void* load_shim_table(const char* getter);

}  // namespace calrun::shim
