#pragma once

// The APIs that this build forwards.

#include <span>
#include <string>
#include <vector>

#include "protocol/settings.h"

namespace calrun::launcher {

struct BuiltApi {
  bool is_wanted(const Settings& settings) const;

  Api api;
  bool Settings::*is_enabled;
  std::span<const char* const> refused_entry_points;
};

std::span<const BuiltApi> built_apis();
std::vector<Api> wanted_apis(const Settings& settings);
bool is_built(const std::string& name);
// Throws Error if it is not built.
const BuiltApi& built_api(const std::string& name);

}  // namespace calrun::launcher
