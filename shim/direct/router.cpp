#include "shim/direct/router.h"

#include <dlfcn.h>
#include <sys/resource.h>

#include <algorithm>

#include "protocol/apis.h"
#include "protocol/base/log.h"
#include "shim/core/call_scope.h"
#include "shim/core/connection.h"
#include "shim/core/first_time.h"
#include "shim/core/libraries.h"
#include "shim/core/loaded_objects.h"
#include "shim/direct/self_test.h"

namespace calrun::shim {
namespace {

// Recursive, because a driver that is starting may call the API. Libraries are opened outside it: the dynamic linker
// has a lock of its own, under which a constructor may make the first call.
struct Choosing : std::array<std::recursive_mutex, kApis.size() + 1> {};

std::recursive_mutex& lock_of(const ApiDescriptor& api) { return per_process<Choosing>()[static_cast<size_t>(api.id)]; }

}  // namespace

Route asked_route() {
  const char* given = getenv(kRouteVariable);
  const auto* found =
      std::find(kRouteNames.begin(), kRouteNames.end(), lower_case(trim(given != nullptr ? given : "")));
  // A bad value is reported with the other settings, when the process joins the service.
  return found != kRouteNames.end() ? static_cast<Route>(found - kRouteNames.begin()) : Route::kAuto;
}

const EntryPoint* Router::find(std::string_view name) const {
  const std::span all = entry_points();
  const auto found = std::partition_point(all.begin(), all.end(), [&](const auto& each) { return each.name < name; });
  return found != all.end() && found->name == name ? &*found : nullptr;
}

std::optional<Sign> Router::find_common_sign(std::string_view function) const {
  // Staging and pinned memory are files, and grow with the program's transfers.
  constexpr rlim_t kLeastFileSize = rlim_t{1} << 30;
  if (rlimit limit{}; getrlimit(RLIMIT_FSIZE, &limit) == 0 && limit.rlim_cur < kLeastFileSize)
    return Sign{text("its file size limit (ulimit -f) of {} rules out shared memory", describe_bytes(limit.rlim_cur))};

  if (needs_direct(function, true)) return Sign{text("it calls {}, which the shared route refuses", function)};
  for (const LoadedObject& object : loaded_objects()) {
    if (!object.needs(library_stem(api.library))) continue;
    for (const std::string_view name : object.imports()) {
      if (needs_direct(name, object.is_program))
        return Sign{text("{} is bound to {}, which the shared route refuses", object.name(), name)};
    }
  }
  return std::nullopt;
}

std::optional<Sign> Router::find_last_sign() {
  try {
    std::optional<Sign> sign = find_sign_in_worker();
    if (!sign) sign = sign_in_self_test(built);
    if (!sign || open_vendor() == nullptr) return std::nullopt;
    Connection::get(built).channel().leave();
    return sign;
  } catch (const Disconnected&) {
    return std::nullopt;
  }
}

void* Router::load_vendor(const char* name, const void* caller) {
  // A program that is linked to it has it already, perhaps a copy under another name.
  for (const LoadedObject& object : caller == nullptr ? loaded_objects() : std::vector<LoadedObject>()) {
    if (object.name().starts_with(library_stem(api.library))) return open_library(object.path, RTLD_LAZY);
  }
  return search_and_open(name, caller, RTLD_LAZY);
}

void* Router::open_vendor(const char* name, const void* caller) {
  if (void* known = vendor_) return known;
  void* opened = load_vendor(name != nullptr ? name : api.library, caller);
  if (opened == nullptr) return nullptr;
  std::vector<void*> functions;
  for (const EntryPoint& entry : entry_points()) functions.push_back(dlsym(opened, entry.name));
  dlerror();
  const std::lock_guard lock(lock_of(api));
  if (vendor_ != nullptr) return vendor_;
  for (size_t index = 0; index < functions.size(); ++index)
    slot(tables_.vendor, entry_points()[index]) = functions[index];
  return vendor_ = opened;
}

// Other threads may be calling through the table. Each word that they read is right, whether it is old or new.
void Router::commit(const std::optional<Sign>& sign) {
  if (sign) {
    sign_ = *sign;
    is_preparing_ = true;
    if (vendor_ != nullptr) prepare_direct();
    is_preparing_ = false;
  } else {
    prepare_shared();
  }
  for (const EntryPoint& entry : entry_points()) {
    const bool is_wrapped =
        entry.is_hooked || sees_every_call() || CallScope::is_recording() || vendors(entry) == nullptr;
    void* function = !sign ? shared_function(entry) : is_wrapped ? entry.direct : vendors(entry);
    std::atomic_ref(slot(tables_.routed, entry)).store(function, std::memory_order_release);
  }
  // Our look-ups are not the program's errors.
  dlerror();
  route_ = sign ? Route::kDirect : Route::kShared;
}

const void* Router::choose(std::string_view function) noexcept {
  try {
    if (std::lock_guard lock(lock_of(api)); is_preparing_) return tables_.vendor;
    if (route_ != Route::kAuto) return tables_.routed;
    std::optional<Sign> sign;
    if (const Route expected = expected_route(); expected == Route::kDirect) {
      sign = Sign{"CAL_ROUTE asks for that", false};
    } else if (expected == Route::kAuto && !(sign = find_sign(function))) {
      sign = find_common_sign(function);
      if (!sign) sign = find_last_sign();
    }
    // Without the library nothing can go direct. The service may have it, and says so if not.
    if (sign && open_vendor() == nullptr) {
      if (expected_route() == Route::kAuto) {
        sign.reset();
      } else if (is_first_time(api.library)) {
        log::error("the direct route needs {}, and this process cannot open it; try --route shared", api.library);
      }
    }
    const std::lock_guard lock(lock_of(api));
    if (route_ == Route::kAuto) commit(sign);
    return tables_.routed;
  } catch (const std::exception& error) {
    log::error("cannot choose a route for {}: {}", api.title, error.what());
    return tables_.shared;
  }
}

bool Router::choose_shared() {
  const std::lock_guard lock(lock_of(api));
  if (is_preparing_) return false;
  if (expected_route() == Route::kDirect) {
    if (const std::string line = text("{} is refused the direct route, because this program reaches its loader past "
                                      "calrun's preloaded library; --route shared serves it",
                                      api.title);
        is_first_time(line))
      log::error("{}", line);
    return false;
  }
  if (route_ == Route::kAuto) commit(std::nullopt);
  return true;
}

}  // namespace calrun::shim
