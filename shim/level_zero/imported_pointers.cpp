// MPI and SYCL import ordinary memory so that the driver need not pin it for each copy. Here copies are staged all the
// same, so the shim only keeps the list.

#include "shim/level_zero/imported_pointers.h"

#include "generated/level_zero/entries.h"
#include "protocol/base/range_map.h"
#include "shim/level_zero/client.h"

namespace calrun::shim::level_zero {
namespace {

struct Imports {
  struct Range {
    uint64_t start;
    size_t size;
  };

  std::mutex mutex;
  RangeMap<Range> ranges;
};

Imports& imports_of(ze_driver_handle_t driver) {
  require(driver != nullptr, ZE_RESULT_ERROR_INVALID_NULL_HANDLE);
  return per_process<Imports>();
}

}  // namespace

bool is_imported(const void* address) {
  Imports* imports = PerProcess<Imports>::find();
  if (imports == nullptr) return false;
  const std::lock_guard lock(imports->mutex);
  return imports->ranges.find(number_of(address)) != nullptr;
}

ze_result_t manual::zexDriverImportExternalPointer(ze_driver_handle_t driver, void* start, size_t size) {
  Imports& imports = imports_of(driver);
  require(start != nullptr && size != 0 && size <= UINT64_MAX - number_of(start));
  const std::lock_guard lock(imports.mutex);
  const Imports::Range* at_start = imports.ranges.find(number_of(start));
  const Imports::Range* at_end = imports.ranges.find(number_of(start) + size - 1);
  if (at_start != nullptr && at_start == at_end) return ZE_RESULT_SUCCESS;
  require(at_start == nullptr,
          at_end != nullptr ? ZE_RESULT_ERROR_OVERLAPPING_REGIONS : ZE_RESULT_ERROR_HANDLE_OBJECT_IN_USE);
  require(at_end == nullptr, ZE_RESULT_ERROR_INVALID_SIZE);
  imports.ranges.add({number_of(start), size});
  return ZE_RESULT_SUCCESS;
}

ze_result_t manual::zexDriverReleaseImportedPointer(ze_driver_handle_t driver, void* address) {
  Imports& imports = imports_of(driver);
  const std::lock_guard lock(imports.mutex);
  const Imports::Range* known = imports.ranges.find(number_of(address));
  require(known != nullptr);
  imports.ranges.erase(known->start);
  return ZE_RESULT_SUCCESS;
}

ze_result_t manual::zexDriverGetHostPointerBaseAddress(ze_driver_handle_t driver, void* address, void** start) {
  Imports& imports = imports_of(driver);
  const std::lock_guard lock(imports.mutex);
  const Imports::Range* known = imports.ranges.find(number_of(address));
  require(known != nullptr);
  set_if_given(start, reinterpret_cast<void*>(known->start));
  return ZE_RESULT_SUCCESS;
}

}  // namespace calrun::shim::level_zero
