#pragma once

#include <span>
#include <string>

#include "protocol/config/shims.h"

// The APIs that this build forwards.
namespace calrun::cli {

std::span<const BuiltApi> built_apis();
bool is_built(const std::string& name);
// Throws Error if it is not built.
const BuiltApi& built_api(const std::string& name);

// Whether the settings have calrun serve it, and whether its front is to be preloaded for that.
bool is_enabled(const ApiDescriptor& api, const Settings& settings);
bool is_wanted(const ApiDescriptor& api, const Settings& settings);
Apis wanted_apis(const Settings& settings);

}  // namespace calrun::cli
