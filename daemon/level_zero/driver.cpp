#include "daemon/level_zero/driver.h"

#include "daemon/worker/driver_library.h"
#include "protocol/log.h"

namespace calrun::worker::level_zero {
namespace {

Driver load_loader() {
  Driver loaded;
  move_mappings_out_of_the_way();
  if (void* loader = dlopen("libze_loader.so.1", RTLD_NOW | RTLD_LOCAL)) {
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
