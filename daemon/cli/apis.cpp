#include "daemon/cli/apis.h"

#include <dlfcn.h>

#include <algorithm>

#include "generated/built_apis.h"
#include "protocol/base/error.h"
#include "protocol/base/text.h"

namespace calrun::cli {

std::span<const BuiltApi> built_apis() {
#define CALRUN_BUILT(api) api::kBuiltApi,
  static constexpr std::array kBuilt = {CALRUN_FOR_EACH_BUILT_API(CALRUN_BUILT)};
  return kBuilt;
}

bool is_built(const std::string& name) {
  return std::ranges::any_of(built_apis(), [&](const BuiltApi& built) { return built.descriptor.name == name; });
}

const BuiltApi& built_api(const std::string& name) {
  for (const BuiltApi& built : built_apis()) {
    if (built.descriptor.name == name) return built;
  }
  throw Error(text("this build does not forward {} at all; such programs use their driver", name));
}

bool is_enabled(const ApiDescriptor& api, const Settings& settings) {
  return settings.*api.is_enabled && (api.is_redirected == nullptr || !(settings.*api.is_redirected));
}

// Programs learn whether there is a driver by opening it. So where there is none, a front that takes its name must not
// be found either.
bool is_wanted(const ApiDescriptor& api, const Settings& settings) {
  if (!is_enabled(api, settings)) return false;
  if (api.link_directory == nullptr || !api.driver_in(settings).empty()) return true;
  // This looks for the library and does not load it. There is an error only if it is not found.
  dlerror();
  return dlopen(api.library, RTLD_LAZY | RTLD_NOLOAD) != nullptr || dlerror() == nullptr;
}

Apis wanted_apis(const Settings& settings) {
  Apis apis;
  for (const BuiltApi& built : built_apis()) {
    if (is_wanted(built.descriptor, settings)) apis.push_back(&built.descriptor);
  }
  return apis;
}

}  // namespace calrun::cli
