#include "daemon/launcher/apis.h"

#include <dlfcn.h>

#include <algorithm>
#include <array>

#include "generated/opencl/refused.h"
#include "protocol/error.h"
#include "protocol/text.h"
#ifdef CALRUN_CUDA
#include "generated/cuda/refused.h"
#endif
#ifdef CALRUN_LEVEL_ZERO
#include "generated/level_zero/refused.h"
#endif

namespace calrun::launcher {
namespace {

// Programs learn whether there is a CUDA driver by opening it, so where there is none, ours must not be found either.
bool has_cuda_driver(const Settings& settings) {
  if (!settings.cuda_driver.empty()) return true;
  // This looks for the library and does not load it. There is an error only if it is not found.
  dlerror();
  return dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD) != nullptr || dlerror() == nullptr;
}

}  // namespace

bool BuiltApi::is_wanted(const Settings& settings) const {
  if (!(settings.*is_enabled)) return false;
  return api == Api::kCuda ? has_cuda_driver(settings) : api != Api::kLevelZero || !settings.redirect_level_zero;
}

std::span<const BuiltApi> built_apis() {
  static constexpr std::array kApis = {
      BuiltApi{Api::kOpenCl, &Settings::enable_opencl, opencl::kRefusedEntryPoints},
#ifdef CALRUN_CUDA
      BuiltApi{Api::kCuda, &Settings::enable_cuda, cuda::kRefusedEntryPoints},
#endif
#ifdef CALRUN_LEVEL_ZERO
      BuiltApi{Api::kLevelZero, &Settings::enable_level_zero, level_zero::kRefusedEntryPoints},
#endif
  };
  return kApis;
}

std::vector<Api> wanted_apis(const Settings& settings) {
  std::vector<Api> apis;
  for (const BuiltApi& built : built_apis()) {
    if (built.is_wanted(settings)) apis.push_back(built.api);
  }
  return apis;
}

bool is_built(const std::string& name) {
  const auto all = built_apis();
  return std::any_of(all.begin(), all.end(), [&](const BuiltApi& built) { return name_of(built.api) == name; });
}

const BuiltApi& built_api(const std::string& name) {
  for (const BuiltApi& built : built_apis()) {
    if (name_of(built.api) == name) return built;
  }
  throw Error(text("this build does not forward {} at all; such programs use their driver", name));
}

}  // namespace calrun::launcher
