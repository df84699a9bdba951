#include "shim/direct/stand_ins.h"

#include <dlfcn.h>

#include <filesystem>

#include "protocol/base/error.h"
#include "protocol/base/log.h"
#include "shim/core/first_time.h"
#include "shim/core/libraries.h"

namespace calrun::shim {
namespace {

constinit const StandIn* newest_stand_in = nullptr;

const char* stand_in_for(const char* name, int flags, const void* caller) {
  const char* slash = std::strrchr(name, '/');
  // Whoever asks if one very file is loaded is told the truth.
  if (is_opening_library() || (slash != nullptr && (flags & RTLD_NOLOAD) != 0)) return name;
  try {
    for (const StandIn* each = newest_stand_in; each != nullptr; each = each->next) {
      if (std::string_view(slash != nullptr ? slash + 1 : name).starts_with(each->prefix))
        return each->choose(name, flags, caller);
    }
  } catch (const std::exception& error) {
    log::warning("this process's use of {} may not be governed: {}", name, error.what());
  }
  return name;
}

}  // namespace

StandIn::StandIn(const char* its_prefix, Choose its_choice)
    : prefix(its_prefix), choose(its_choice), next(std::exchange(newest_stand_in, this)) {}

bool has_front(const ApiDescriptor& api) {
  const char* late = getenv(kLateFrontVariable);
  return (late != nullptr && api.name == late) || open_library(own_file(api.front), RTLD_LAZY | RTLD_NOLOAD) != nullptr;
}

const char* view_of(const ApiDescriptor& api, void* vendor) {
  const char* view = api.view;
  if (open_library(view, RTLD_LAZY | RTLD_NOLOAD) != nullptr) return view;
  void* front = front_library(api);
  if (front == nullptr) throw Error(dlerror());
  try {
    load_view(view, front, vendor);
    return view;
  } catch (const std::exception& error) {
    log::info("dlsym finds only the functions that calrun knows in {}: {}", path_of(vendor), error.what());
    return make_lasting<std::string>(path_of(front))->c_str();
  }
}

const char* stand_in_by(Router& router, const char* name, int flags, const void* caller) {
  if (!has_front(router.api) || ((flags & RTLD_NOLOAD) != 0 && open_library(name, flags) == nullptr)) return name;
  void* vendor = router.stands_in() ? router.open_vendor(name, caller) : nullptr;
  if (vendor == nullptr) return name;
  std::error_code missing;
  if (std::strchr(name, '/') != nullptr && !std::filesystem::equivalent(name, path_of(vendor), missing)) {
    const bool is_front = std::filesystem::equivalent(name, own_file(router.api.front), missing);
    if (!is_front && !missing && is_first_time(name))
      log::warning("this process's use of {} is not governed, because it uses {} already", name, path_of(vendor));
    if (!is_front) return name;
  }
  return view_of(router.api, vendor);
}

}  // namespace calrun::shim

// For the fronts, which find it by name.
extern "C" __attribute__((visibility("default"))) const void* calrun_stand_in_table() {
  static constexpr calrun::shim::StandIn::Choose kChoose = calrun::shim::stand_in_for;
  return &kChoose;
}
