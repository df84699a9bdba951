// Part of the fronts, so libc only.

#include "shim/core/shim_loader.h"

#include <dlfcn.h>

#include <array>
#include <climits>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "protocol/config/environment.h"
#include "shim/include/calrun.h"

namespace calrun::shim {

const void* load_shim_table(const char* getter) {
  if (getenv(kInsideWorkerVariable) != nullptr) return nullptr;
  Dl_info front{};
  dladdr(reinterpret_cast<const void*>(&load_shim_table), &front);
  // The front may have been found by a link that has the vendor's name.
  std::array<char, PATH_MAX> resolved{};
  const char* file = realpath(front.dli_fname, resolved.data()) != nullptr ? resolved.data() : front.dli_fname;
  const char* slash = strrchr(file, '/');
  const int directory = slash == nullptr ? 0 : static_cast<int>(slash + 1 - file);
  std::array<char, PATH_MAX> path{};
  snprintf(path.data(), path.size(), "%.*slibcalrun_shim.so", directory, file);

  // Local, so that nothing in it can clash with the application's own libraries.
  void* shim = dlopen(path.data(), RTLD_NOW | RTLD_LOCAL);
  void* function = shim == nullptr ? nullptr : dlsym(shim, getter);
  if (function != nullptr) return reinterpret_cast<const void* (*)()>(function)();
  fprintf(stderr, "calrun: critical: %s; build or install calrun again\n", dlerror());
  return nullptr;
}

}  // namespace calrun::shim

// For calrun.h.
extern "C" __attribute__((visibility("default"))) int calrun_set_runtime_options(const char* json) {
  const auto* setter = calrun::shim::shim_table<int (*)(const char*)>("calrun_options_table");
  return setter != nullptr ? (*setter)(json) : CAL_NOT_ACTIVE;
}

// AddressSanitizer ends a program if any library is loaded ahead of it, in case that one replaces what it intercepts.
// The fronts replace only dlopen, and pass that on. ASAN_OPTIONS, and a program's own definition, still come first.
extern "C" __attribute__((visibility("default"))) const char* __asan_default_options() {
  return "verify_asan_link_order=0";
}
