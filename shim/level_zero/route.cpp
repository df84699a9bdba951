// Where a Level Zero process's calls go from the preloaded front. On either route that is the program's loader, so that
// its layers work as they do bare. The loader then finds calrun's driver, or the vendor's.

#include <dlfcn.h>

#include <fstream>
#include "generated/level_zero/routes.h"
#include "protocol/base/text.h"
#include "protocol/config/environment.h"
#include "shim/core/libraries.h"
#include "shim/core/per_process.h"
#include "shim/direct/stand_ins.h"

namespace calrun::shim::level_zero {
namespace {

// It would stop at each fault of migrating memory, and could not see the device.
bool is_under_gdb() {
  std::ifstream status("/proc/self/status");
  std::string word;
  while (status >> word && word != "TracerPid:") {
  }
  std::string tracer;
  if (status >> word && word != "0") std::ifstream("/proc/" + word + "/comm") >> tracer;
  return tracer.find("gdb") != std::string::npos;
}

class LevelZeroRouter : public Router {
 public:
  LevelZeroRouter() : Router(kBuiltApi, {level_zero::entry_points(), &kDispatchTable, &vendor, &routed}) {}

 private:
  // These turn on the driver's interfaces for tools, which the shared route refuses.
  std::optional<Sign> find_sign(std::string_view /*function*/) override {
    for (const char* name :
         {"ZET_ENABLE_PROGRAM_DEBUGGING", "ZET_ENABLE_PROGRAM_INSTRUMENTATION", "ZET_ENABLE_METRICS"}) {
      const char* value = getenv(name);
      if (value != nullptr && std::strtol(value, nullptr, 10) != 0)
        return Sign{text("it runs under a debugger or profiler, which has set {}", name)};
    }
    if (is_under_gdb()) return Sign{"it runs under gdb"};
    return std::nullopt;
  }

  // If the program has pointed the loader elsewhere, calls go straight to the shim.
  void prepare_shared() override {
    const std::string drivers(value_of(current_environment(), kLoaderVariables[0]));
    if (drivers.find(api.loader.entry) != std::string::npos && drivers.find(',') == std::string::npos)
      loader_ = open_library(api.library, RTLD_NOW | RTLD_NOLOAD);
  }
  void* shared_function(const EntryPoint& entry) override {
    void* in_loader = loader_ != nullptr ? dlsym(loader_, entry.name) : nullptr;
    return in_loader != nullptr ? in_loader : Router::shared_function(entry);
  }

  void* loader_ = nullptr;
};

const StandIn kForLevelZero(kDescriptor.library_prefixes[0], [](const char* name, int flags, const void* caller) {
  return stand_in_by(router(), name, flags, caller);
});

}  // namespace

Router& router() {
  static Router& made = *make_lasting<LevelZeroRouter>();
  return made;
}

}  // namespace calrun::shim::level_zero

// For the fronts, which find them by name: the preloaded one, and the driver.
extern "C" __attribute__((visibility("default"))) const void* calrun_level_zero_table() {
  return &calrun::shim::level_zero::routed;
}

extern "C" __attribute__((visibility("default"))) const void* calrun_level_zero_driver_table() {
  return calrun::shim::level_zero::router().choose_shared() ? &calrun::shim::level_zero::kDispatchTable : nullptr;
}
