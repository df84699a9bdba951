#include "daemon/level_zero/driver.h"

#include "daemon/worker/driver_library.h"
#include "protocol/base/log.h"
#include "protocol/level_zero/wire_types.h"

namespace calrun::worker::level_zero {
namespace {

Driver load_loader() {
  Driver loaded;

  if (void* loader = open_loader(kDescriptor)) find_functions(loaded, loader);
  return loaded;
}

}  // namespace

void* drivers_own(HandleType type, void* handle) {
  using Translate = ze_result_t (*)(HandleType, void*, void**);
  static void* const loader = open_loader(kDescriptor);
  static const auto translate =
      reinterpret_cast<Translate>(loader != nullptr ? dlsym(loader, "zelLoaderTranslateHandle") : nullptr);
  return translate != nullptr && handle != nullptr ? ask<void*>(translate, type, handle) : handle;
}

void* vendors_function(ze_driver_handle_t of_driver, const char* name) {
  void* function = ask<void*>(driver().zeDriverGetExtensionFunctionAddress, of_driver, name);
  require(function != nullptr);
  return function;
}

const Driver& driver() {
  static const Driver loaded = load_loader();
  return loaded;
}

}  // namespace calrun::worker::level_zero
