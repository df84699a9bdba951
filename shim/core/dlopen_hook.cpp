// Part of the preloaded fronts, so libc only.
//
// dlsym on a library's handle passes over whatever is preloaded, so a program that opens a vendor's library itself is
// given another handle. Every other name goes on as it came.

#include <dlfcn.h>

#include <cstring>
#include <initializer_list>

#include <algorithm>
#include "protocol/apis.h"
#include "shim/core/shim_loader.h"

namespace calrun::shim {
namespace {

using Open = void* (*)(const char*, int);
using Choose = const char* (*)(const char*, int, const void*);

constexpr auto kPrefixes = [] {
  std::array<const char*, 2 * kApis.size()> all{};
  auto* next = all.begin();
  for (const ApiDescriptor* api : kApis) next = std::ranges::copy(api->library_prefixes, next).out;
  return all;
}();

[[gnu::noinline]] const char* name_to_open(const char* name, int flags, const void* caller) {
  if (name == nullptr) return name;
  const char* slash = strrchr(name, '/');
  for (const char* prefix : kPrefixes) {
    if (prefix == nullptr || strncmp(slash != nullptr ? slash + 1 : name, prefix, strlen(prefix)) != 0) continue;
    if (const auto* choose = shim_table<Choose>("calrun_stand_in_table")) return (*choose)(name, flags, caller);
  }
  return name;
}

[[gnu::noinline]] Open next_dlopen() {
  static std::atomic<void*> next;
  if (next == nullptr) next = dlsym(RTLD_NEXT, "dlopen");
  return reinterpret_cast<Open>(next.load());
}

}  // namespace
}  // namespace calrun::shim

// It must end in a jump, and the fronts are always optimised so that it does: glibc takes the rpath, $ORIGIN and the
// namespace from the return address.
extern "C" __attribute__((visibility("default"))) void* dlopen(const char* name, int flags) noexcept {
  const char* chosen = calrun::shim::name_to_open(name, flags, __builtin_return_address(0));
  return calrun::shim::next_dlopen()(chosen, flags);
}
