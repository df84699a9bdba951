// Calls go on to the program's loader if that leads to calrun's driver, so that its layers work as they do bare. If the
// program has pointed the loader elsewhere, they go straight to the shim.

#include "shim/level_zero/front.h"

#include <dlfcn.h>

#include <cstdlib>
#include <cstring>

#include "protocol/environment.h"

namespace calrun::shim::level_zero {
namespace {

FunctionTable chosen;
const FunctionTable* table = nullptr;
pthread_once_t choosing = PTHREAD_ONCE_INIT;

void choose() {
  const FunctionTable* shim = shim_functions();
  const char* drivers = getenv("ZE_ENABLE_ALT_DRIVERS");
  const bool leads_here =
      drivers != nullptr && std::strstr(drivers, kLevelZeroDriver) != nullptr && std::strchr(drivers, ',') == nullptr;
  void* loader = leads_here ? dlopen("libze_loader.so.1", RTLD_NOW | RTLD_LOCAL | RTLD_NOLOAD) : nullptr;
  if (shim == nullptr) return;
  chosen = *shim;
  chosen.for_each([&]<class Pointer>(Pointer& function, const char* name) {
    if (void* found = loader != nullptr ? dlsym(loader, name) : nullptr) function = reinterpret_cast<Pointer>(found);
  });
  table = &chosen;
}

}  // namespace

const FunctionTable* dispatch_table() {
  pthread_once(&choosing, choose);
  return table;
}

}  // namespace calrun::shim::level_zero
