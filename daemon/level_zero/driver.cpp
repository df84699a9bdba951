#include "daemon/level_zero/driver.h"

#include "daemon/worker/driver_library.h"
#include "protocol/base/log.h"

namespace calrun::worker::level_zero {
namespace {

Driver load_loader() {
  Driver loaded;

  if (void* loader = dlopen(kDescriptor.library, RTLD_NOW | RTLD_LOCAL)) {
    find_functions(loaded, loader);
  } else {
    log::info("no Level Zero loader: {}", dlerror());
  }
  return loaded;
}

}  // namespace

const Driver& driver() {
  static const Driver loaded = load_loader();
  return loaded;
}

}  // namespace calrun::worker::level_zero
