#pragma once

#include "shim/direct/router.h"

namespace calrun::shim {

// Joins the service, which tests this process's driver if nobody has. Throws Disconnected.
std::optional<Sign> sign_in_self_test(const BuiltApi& api);

}  // namespace calrun::shim
