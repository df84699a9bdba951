#pragma once

#include "protocol/config/api.h"
#include "protocol/config/environment.h"

namespace calrun::shim {

// The variables under which a worker loads the loader and drivers that this process would. They leave out what makes no
// difference to that, so that jobs with equal drivers share a worker.
Environment library_settings(const ApiDescriptor& api, const Settings& settings, const Environment& environment);

}  // namespace calrun::shim
