#include "daemon/launcher/apis.h"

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

const BuiltApi& built_api(const std::string& name) {
  for (const BuiltApi& built : built_apis()) {
    if (name_of(built.api) == name) return built;
  }
  throw Error(text("this build does not forward {} at all; such programs use their driver", name));
}

}  // namespace calrun::launcher
