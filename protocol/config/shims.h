#pragma once

// What the environment says of the APIs: where their calls go, and which drivers they get.

#include <vector>

#include "protocol/config/api.h"

namespace calrun {

using Apis = std::vector<const ApiDescriptor*>;

// Adds what leads a program's calls of these APIs to the shim in `library_directory`. Doing so twice changes nothing.
Environment with_shims(Environment environment, const std::string& library_directory, const Apis& apis);
// The user's own environment: undoes with_shims, whichever copy of calrun did it.
Environment without_shims(Environment environment);
// Leads this API's loader to the user's drivers again, or to the one that the settings name, and leaves the rest.
Environment with_own_drivers(Environment environment, const ApiDescriptor& api, const Settings& settings = {});
bool has_shim(const Environment& environment, const ApiDescriptor& api);

// Whether calrun applies this vendor's variable itself, so that the worker's driver must not see the service's value.
bool is_applied_per_client(const std::string& name, const ApiDescriptor& api);
// The variables that choose a client's worker, with relative paths made absolute.
// `also` lists further names, as CAL_DRIVER_ENV does.
Environment driver_settings(const Environment& environment, std::string_view also, const ApiDescriptor& api);
// Those, and the client's mask and library path: for another process that is to see the same devices.
Environment device_settings(const Environment& environment, std::string_view also, const ApiDescriptor& api);

}  // namespace calrun
