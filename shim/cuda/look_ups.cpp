// cuGetProcAddress and the driver's version, on either route and before one is chosen.

#include <dlfcn.h>

#include "generated/cuda/entries.h"
#include "protocol/base/log.h"
#include "shim/core/first_time.h"
#include "shim/core/libraries.h"
#include "shim/core/loaded_objects.h"
#include "shim/cuda/client.h"
#include "shim/cuda/direct/hooks.h"
#include "shim/cuda/route.h"

namespace calrun::shim::cuda {
namespace {

struct Variant {
  std::string_view base;
  unsigned since;
  bool is_per_thread;
  const char* symbol;
};

// By base name, and the oldest first.
// NOLINTNEXTLINE(modernize-avoid-c-arrays): too many for a deduced std::array
constexpr Variant kVariants[] = {
#include "generated/cuda/variants.inc"
};

constexpr std::string_view kExportingCall = "cuIpcGetMemHandle";
std::atomic<bool> has_looked_up_export{false};

std::span<const Variant> variants_of(std::string_view base) {
  const auto* first = std::partition_point(std::begin(kVariants), std::end(kVariants),
                                           [&](const Variant& each) { return each.base < base; });
  return {first, std::find_if(first, std::end(kVariants), [&](const Variant& each) { return each.base != base; })};
}

// The front's own address, and not the shim's: UCX patches those to learn of allocations.
void* in_front(const char* symbol) {
  static void* const front = front_library(kDescriptor);
  return dlsym(front, symbol);
}

// By the rules of a genuine driver of our headers' version.
CUresult look_up_in_headers(const char* name, void** function, int version, cuuint64_t flags,
                            CUdriverProcAddressQueryResult* status) {
  constexpr cuuint64_t kKnownFlags = CU_GET_PROC_ADDRESS_LEGACY_STREAM | CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM;
  // A later version may have a variant with another signature.
  require(name != nullptr && function != nullptr && version <= CUDA_VERSION && (flags & ~kKnownFlags) == 0);
  const std::span variants = variants_of(name);
  const bool per_thread = (flags & CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM) != 0 &&
                          std::any_of(variants.begin(), variants.end(), std::mem_fn(&Variant::is_per_thread));
  const Variant* newest = nullptr;
  for (const Variant& each : variants) {
    if (each.is_per_thread == per_thread && each.since <= static_cast<unsigned>(version)) newest = &each;
  }
  if (std::string_view(name) == kExportingCall) has_looked_up_export = true;
  *function = newest != nullptr ? in_front(newest->symbol) : nullptr;
  set_if_given(status, *function != nullptr                     ? CU_GET_PROC_ADDRESS_SUCCESS
                       : newest == nullptr && !variants.empty() ? CU_GET_PROC_ADDRESS_VERSION_NOT_SUFFICIENT
                                                                : CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND);
  return CUDA_SUCCESS;
}

// The driver has answered with `function`. Returns what the program is to get.
void* in_place_of(const char* name, void* function) {
  const Router& routes = router();
  if (name == kExportingCall) has_looked_up_export = true;
  bool is_family_hooked = false;
  for (const Variant& variant : variants_of(name)) {
    const EntryPoint& entry = *routes.find(variant.symbol);
    if (routes.vendors(entry) == function)
      return routes.goes_straight_to_vendor(entry) ? function : in_front(entry.name);
    is_family_hooked = is_family_hooked || entry.is_hooked;
  }
  if (routes.route() == Route::kShared) return nullptr;
  early_answers.has_given_newer_function = true;
  if (is_family_hooked && is_first_time(name))
    log::warning("the driver's {} is newer than calrun's, so limits and figures miss its calls", name);
  return function;
}

// A program that has not asked for the shared route gets what it would bare, also above our headers' version.
bool is_for_driver(int version) {
  const bool is_shared = router().expected_route() == Route::kShared;
  if (is_shared && (version <= CUDA_VERSION || asked_route() == Route::kShared)) return false;
  return router().open_vendor() != nullptr;
}

CUresult ask_driver_or_shim(CUresult (*DispatchTable::*describe)(CUresult, const char**), CUresult error,
                            const char** text) {
  const bool has_it = router().open_vendor() != nullptr && vendor.*describe != nullptr;
  return (has_it ? vendor.*describe : kDispatchTable.*describe)(error, text);
}

}  // namespace

bool may_make_ipc_handles() {
  return has_looked_up_export || std::ranges::any_of(loaded_objects(), [](const LoadedObject& object) {
           return object.needs(library_stem(kDescriptor.library)) &&
                  std::ranges::count(object.imports(), kExportingCall) != 0;
         });
}

CUresult hook::look_up(Call call, const char* symbol, void** function) {
  const CUresult status = call();
  if (status == CUDA_SUCCESS && *function != nullptr) *function = in_place_of(symbol, *function);
  return status;
}

CUresult manual::cuGetProcAddress_v2(const char* symbol, void** function, int version, cuuint64_t flags,
                                     CUdriverProcAddressQueryResult* status) {
  if (!is_for_driver(version)) return look_up_in_headers(symbol, function, version, flags, status);
  require(vendor.cuGetProcAddress_v2 != nullptr, kNotSupported);
  bool is_found = false;
  const auto ask_driver = [&] {
    const CUresult result = vendor.cuGetProcAddress_v2(symbol, function, version, flags, status);
    is_found = result == CUDA_SUCCESS && *function != nullptr;
    return result;
  };
  const CUresult result = hook::look_up(ask_driver, symbol, function);
  if (is_found && *function == nullptr) set_if_given(status, CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND);
  return result;
}

CUresult manual::cuGetProcAddress(const char* symbol, void** function, int version, cuuint64_t flags) {
  if (is_for_driver(version) && vendor.cuGetProcAddress != nullptr) {
    const CUresult status =
        hook::look_up([&] { return vendor.cuGetProcAddress(symbol, function, version, flags); }, symbol, function);
    return status == CUDA_SUCCESS && *function == nullptr ? CUDA_ERROR_NOT_FOUND : status;
  }
  void* found = nullptr;
  look_up_in_headers(symbol, function != nullptr ? &found : nullptr, version, flags, nullptr);
  if (found == nullptr) return CUDA_ERROR_NOT_FOUND;
  *function = found;
  return CUDA_SUCCESS;
}

// Programs look functions up at the version that they are told.
CUresult manual::cuDriverGetVersion(int* version) {
  given(version) = 0;
  if (early_answers.has_told_version) return vendor.cuDriverGetVersion(version);
  *version = std::min(Client::connected().ask_for_driver().version, CUDA_VERSION);
  return CUDA_SUCCESS;
}

// The process does not join the service for these, so its variables count until cuInit.
CUresult before_route::cuDriverGetVersion(int* version) {
  if (router().open_vendor() == nullptr) return manual::cuDriverGetVersion(version);
  check(vendor.cuDriverGetVersion(version));
  if (asked_route() == Route::kShared && !early_answers.has_told_version) {
    *version = std::min(*version, CUDA_VERSION);
  } else {
    early_answers.has_told_version = true;
  }
  return CUDA_SUCCESS;
}

CUresult before_route::cuGetErrorName(CUresult error, const char** name) {
  return ask_driver_or_shim(&DispatchTable::cuGetErrorName, error, name);
}

CUresult before_route::cuGetErrorString(CUresult error, const char** description) {
  return ask_driver_or_shim(&DispatchTable::cuGetErrorString, error, description);
}

CUresult before_route::cuGetProcAddress_v2(const char* symbol, void** function, int version, cuuint64_t flags,
                                           CUdriverProcAddressQueryResult* status) {
  return manual::cuGetProcAddress_v2(symbol, function, version, flags, status);
}

CUresult before_route::cuGetProcAddress(const char* symbol, void** function, int version, cuuint64_t flags) {
  return manual::cuGetProcAddress(symbol, function, version, flags);
}

}  // namespace calrun::shim::cuda
