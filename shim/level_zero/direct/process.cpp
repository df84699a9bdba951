// Starting the drivers under the client's policy, what it is told of its devices, and its contexts.

#include "shim/level_zero/direct/process.h"

#include "protocol/level_zero/device_facts.h"
#include "shim/level_zero/direct/hooks.h"

namespace calrun::shim::level_zero {
namespace {

template <class Handle>
ze_result_t give_all(const std::vector<Handle>& all, uint32_t* count, Handle* room) {
  *count = given(count) == 0 || room == nullptr
               ? all.size()
               : std::copy_n(all.begin(), std::min<size_t>(*count, all.size()), room) - room;
  return ZE_RESULT_SUCCESS;
}

std::vector<ze_driver_handle_t> started_drivers() {
  uint32_t count = 0;
  // Sysman alone starts none.
  if (vendor.zeDriverGet(&count, nullptr) != ZE_RESULT_SUCCESS) return {};
  return ask_all(ze_driver_handle_t(), vendor.zeDriverGet);
}

}  // namespace

void DirectProcess::admit_devices() {
  std::vector<ze_device_handle_t> handles;
  std::vector<SharedDevice*> all;
  for (ze_driver_handle_t driver : started_drivers()) {
    for (ze_device_handle_t handle : ask_all(ze_device_handle_t(), vendor.zeDeviceGet, driver)) {
      handles.push_back(handle);
      all.push_back(&device(handle));
    }
  }
  if (all.empty()) return;
  const std::lock_guard lock(mutex_);
  hidden_.insert(handles.begin(), handles.end());
  for (const SharedDevice* each : admit([&] { return all; }))
    hidden_.erase(handles[std::find(all.begin(), all.end(), each) - all.begin()]);
  require(hidden_.size() < all.size(), ZE_RESULT_ERROR_UNINITIALIZED);
}

std::optional<std::vector<ze_device_handle_t>> DirectProcess::visible_devices(ze_driver_handle_t driver) {
  const std::lock_guard lock(mutex_);
  if (hidden_.empty()) return std::nullopt;
  auto devices = ask_all(ze_device_handle_t(), vendor.zeDeviceGet, driver);
  const size_t hidden = std::erase_if(devices, [&](ze_device_handle_t each) { return hidden_.contains(each); });
  return hidden != 0 ? std::optional(devices) : std::nullopt;
}

SharedDevice& DirectProcess::device(ze_device_handle_t handle) {
  return registry.enrol(handle, [&] { return calrun::level_zero::facts_of(vendor, handle); });
}

DirectProcess::Lane* DirectProcess::find_lane(const void* handle) {
  thread_local struct {
    const DirectProcess* process;
    const void* handle;
    uint64_t erased;
    Lane* lane;
  } last{};
  if (last.lane != nullptr && last.process == this && last.handle == handle && last.erased == lanes_erased_)
    return last.lane;
  const std::lock_guard lock(mutex_);
  const auto found = lanes_.find(handle);
  if (found == lanes_.end()) return nullptr;
  last = {this, handle, lanes_erased_, &found->second};
  return last.lane;
}

void DirectProcess::add_lane(const void* handle, Lane lane) {
  const std::lock_guard lock(mutex_);
  lanes_.insert_or_assign(handle, lane);
}

void DirectProcess::erase_lane(const void* handle) {
  const std::lock_guard lock(mutex_);
  lanes_.erase(handle);
  ++lanes_erased_;
}

// The loader looks for its drivers in one of these calls.
ze_result_t hook::start(Call call) {
  DirectProcess& process = DirectProcess::get();
  struct Starting : std::mutex {};
  const std::lock_guard lock(per_process<Starting>());
  const ScopedEnvironment scope(with_own_drivers(current_environment(), kDescriptor, process.settings));
  check(call());
  process.admit_devices();
  return ZE_RESULT_SUCCESS;
}

ze_result_t hook::list_drivers(Call call, uint32_t* count, ze_driver_handle_t* drivers) {
  DirectProcess* process = PerProcess<DirectProcess>::find();
  auto all = process != nullptr ? started_drivers() : std::vector<ze_driver_handle_t>();
  // Programs take the first driver.
  const size_t hidden = std::erase_if(all, [&](ze_driver_handle_t driver) {
    const auto devices = process->visible_devices(driver);
    return devices && devices->empty();
  });
  return hidden != 0 ? give_all(all, count, drivers) : call();
}

ze_result_t hook::list_devices(Call call, ze_driver_handle_t driver, uint32_t* count, ze_device_handle_t* devices) {
  const auto visible = DirectProcess::get().visible_devices(driver);
  return visible ? give_all(*visible, count, devices) : call();
}

ze_result_t hook::describe_device(Call call, ze_device_properties_t* properties) {
  check(call());
  properties->maxMemAllocSize = per_process<DirectProcess>().tenant.total_within_limit(properties->maxMemAllocSize);
  return ZE_RESULT_SUCCESS;
}

ze_result_t hook::describe_memories(Call call, uint32_t* count, ze_device_memory_properties_t* memories) {
  const uint32_t room = memories != nullptr ? count_of(count) : 0;
  check(call());
  share_limit(per_process<DirectProcess>().tenant.total_within_limit(UINT64_MAX), *count, memories, room);
  return ZE_RESULT_SUCCESS;
}

ze_result_t hook::report_memory(Call call, zes_mem_state_t* state) {
  check(call());
  const policy::Tenant& tenant = per_process<DirectProcess>().tenant;
  state->free = tenant.free_within_limit(state->free);
  state->size = tenant.total_within_limit(state->size);
  return ZE_RESULT_SUCCESS;
}

ze_result_t hook::create_context(Call call) {
  DirectProcess& process = DirectProcess::get();
  check(call());
  process.record.contexts_created.add_from_any_thread();
  return ZE_RESULT_SUCCESS;
}

ze_result_t hook::destroy_context(Call call, ze_context_handle_t context) {
  auto& process = per_process<DirectProcess>();
  process.tenant.scheduler.clear();
  check(call());
  process.allocations.erase_owned_by(context);
  process.objects.erase_owned_by(context);
  return ZE_RESULT_SUCCESS;
}

}  // namespace calrun::shim::level_zero
