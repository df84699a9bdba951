// The calls that launch, copy and wait, and the queues and lists that those go to.

#include "shim/core/call_scope.h"
#include "shim/level_zero/direct/hooks.h"
#include "shim/level_zero/direct/process.h"

namespace calrun::shim::level_zero {
namespace {

using Lane = DirectProcess::Lane;

// A list has one event. While that is pending, it stands for the newer fence too.
Fence fence_in(ze_command_list_handle_t list, Lane& lane) {
  if (lane.pool == nullptr) {
    auto pool = tagged<ze_event_pool_desc_t>(ZE_STRUCTURE_TYPE_EVENT_POOL_DESC);
    pool.flags = ZE_EVENT_POOL_FLAG_HOST_VISIBLE;
    pool.count = 1;
    const auto event = tagged<ze_event_desc_t>(ZE_STRUCTURE_TYPE_EVENT_DESC);
    if (vendor.zeEventPoolCreate(lane.context, &pool, 0, nullptr, &lane.pool) == ZE_RESULT_SUCCESS &&
        vendor.zeEventCreate(lane.pool, &event, &lane.event) == ZE_RESULT_SUCCESS)
      vendor.zeEventHostSignal(lane.event);
  }
  if (lane.event == nullptr) return nullptr;
  const auto has_passed = [event = lane.event] { return vendor.zeEventQueryStatus(event) != ZE_RESULT_NOT_READY; };
  if (has_passed()) {
    vendor.zeEventHostReset(lane.event);
    if (vendor.zeCommandListAppendSignalEvent(list, lane.event) != ZE_RESULT_SUCCESS)
      vendor.zeEventHostSignal(lane.event);
  }
  return has_passed;
}

void count_work(DirectProcess& process, Lane* lane, uint64_t launches, uint64_t bytes) {
  if (lane != nullptr && lane->context == nullptr) {
    lane->launches += launches;
    lane->bytes += bytes;
    return;
  }
  if (launches != 0) process.record.launches.add_from_any_thread(launches);
  if (bytes != 0) process.record.bytes_moved.add_from_any_thread(bytes);
}

}  // namespace

ze_result_t hook::create_queue(Call call, ze_device_handle_t device, ze_command_queue_handle_t* queue) {
  DirectProcess& process = DirectProcess::get();
  check(call());
  process.add_lane(*queue, {&process.tenant.use(process.device(device))});
  return ZE_RESULT_SUCCESS;
}

ze_result_t hook::create_list(Call call, ze_device_handle_t device, ze_command_list_handle_t* list,
                              ze_context_handle_t context_if_immediate) {
  DirectProcess& process = DirectProcess::get();
  check(call());
  process.add_lane(*list, {&process.tenant.use(process.device(device)), context_if_immediate});
  return ZE_RESULT_SUCCESS;
}

ze_result_t hook::reset_list(Call call, ze_command_list_handle_t list) {
  check(call());
  if (Lane* lane = per_process<DirectProcess>().find_lane(list)) lane->launches = lane->bytes = 0;
  return ZE_RESULT_SUCCESS;
}

ze_result_t hook::destroy_lane(Call call, const void* queue_or_list) {
  auto& process = per_process<DirectProcess>();
  const Lane* found = process.find_lane(queue_or_list);
  if (found == nullptr) return call();
  const Lane lane = *found;
  // Its fences may name it. The program has waited for its own work, which our signal follows at once.
  process.tenant.scheduler.clear();
  constexpr uint64_t kNanoseconds = 100'000'000;
  if (lane.event != nullptr) vendor.zeEventHostSynchronize(lane.event, kNanoseconds);
  process.erase_lane(queue_or_list);
  const ze_result_t status = call();
  if (status != ZE_RESULT_SUCCESS) {
    process.add_lane(queue_or_list, lane);
    return status;
  }
  if (lane.event != nullptr) vendor.zeEventDestroy(lane.event);
  if (lane.pool != nullptr) vendor.zeEventPoolDestroy(lane.pool);
  return ZE_RESULT_SUCCESS;
}

ze_result_t hook::launch(Call call, ze_command_list_handle_t list, ze_kernel_handle_t kernel) {
  DirectProcess& process = DirectProcess::get();
  CallScope::note_kernel([&] {
    size_t size = 0;
    if (kernel != nullptr) vendor.zeKernelGetName(kernel, &size, nullptr);
    std::vector<char> name(size + 1);
    if (size != 0) vendor.zeKernelGetName(kernel, &size, name.data());
    return std::string(name.data());
  });
  Lane* lane = process.find_lane(list);
  count_work(process, lane, 1, 0);
  if (lane != nullptr && lane->context != nullptr)
    return process.launch([&] { return lane->device; }, [&] { return fence_in(list, *lane); }, call);
  return call();
}

ze_result_t hook::copy(Call call, ze_command_list_handle_t list, size_t bytes) {
  DirectProcess& process = DirectProcess::get();
  check(call());
  count_work(process, process.find_lane(list), 0, bytes);
  return ZE_RESULT_SUCCESS;
}

ze_result_t hook::execute(Call call, ze_command_queue_handle_t queue, uint32_t count, ze_command_list_handle_t* lists) {
  DirectProcess& process = DirectProcess::get();
  const auto find_device = [&] {
    const Lane* lane = process.find_lane(queue);
    return lane != nullptr ? lane->device : nullptr;
  };
  // It also waits for what is submitted later, which costs some overlap but no command of ours.
  const auto make_fence = [&]() -> Fence {
    return [queue] { return vendor.zeCommandQueueSynchronize(queue, 0) != ZE_RESULT_NOT_READY; };
  };
  check(process.launch(find_device, make_fence, call));
  for (ze_command_list_handle_t list : std::span(lists, count)) {
    if (const Lane* lane = process.find_lane(list)) count_work(process, nullptr, lane->launches, lane->bytes);
  }
  return ZE_RESULT_SUCCESS;
}

ze_result_t hook::wait(Call call, uint64_t nanoseconds) {
  DirectProcess& process = DirectProcess::get();
  const ze_result_t status = process.show_waiting(call);
  if (nanoseconds != 0 && status != ZE_RESULT_NOT_READY) process.note_wait();
  return status;
}

}  // namespace calrun::shim::level_zero
