#include "daemon/level_zero/driver.h"

#include "daemon/worker/driver_library.h"
#include "protocol/base/log.h"

namespace calrun::worker::level_zero {
namespace {

Driver load_loader() {
  Driver loaded;

  if (void* loader = open_loader(kDescriptor)) find_functions(loaded, loader);
  return loaded;
}

}  // namespace

const Driver& driver() {
  static const Driver loaded = load_loader();
  return loaded;
}

}  // namespace calrun::worker::level_zero
