#include "shim/core/call_scope.h"
#include "shim/level_zero/imported_pointers.h"
#include "shim/level_zero/marshallers.h"
#include "shim/level_zero/memory.h"

namespace calrun::shim::level_zero {
namespace {

// Notes the shared memory that an argument points to. Returns what the driver's status can depend on: whether it is
// null, memory, or anything else.
uint64_t note_argument(Object& kernel, uint32_t index, const void* value, size_t size) {
  const void* pointer = nullptr;
  if (value != nullptr && size == sizeof pointer) std::memcpy(&pointer, value, sizeof pointer);
  const std::optional<Allocation> allocation = pointer != nullptr ? Memory::get().find(pointer) : std::nullopt;
  if (pointer != nullptr && !allocation && is_imported(pointer)) refuse("an imported pointer as a kernel's argument");
  if (value == nullptr && std::exchange(kernel.local_sizes[index], size) != size) {
    const std::lock_guard lock(kernel.query_mutex);
    kernel.suggestions.clear();
  }
  if (allocation && allocation->migrating) {
    kernel.shared.memories[index] = allocation->migrating;
  } else {
    kernel.shared.memories.erase(index);
  }
  return value == nullptr ? 0 : size != sizeof pointer ? 1 : pointer == nullptr ? 2 : allocation ? 3 : 4;
}

template <class Append>
ze_result_t launch(ze_command_list_handle_t handle, ze_kernel_handle_t kernel, const Append& append) {
  Client& client = Client::get();
  if (kernel != nullptr) CallScope::note_kernel([&] { return client.objects.get(kernel).name; });
  if (!runtime_options().checks_at_launch || !client.objects.get(handle).is_immediate) return append();
  client.check_for_errors(Wait::kList, handle);
  check(append());
  client.check_for_errors(Wait::kList, handle);
  return ZE_RESULT_SUCCESS;
}

void require_on_device(const void* counts) {
  if (!Memory::get().is_reachable(counts, sizeof(uint32_t)))
    refuse("an indirect launch whose counts are in ordinary memory");
}

}  // namespace

ze_result_t manual::zeKernelCreate(ze_module_handle_t module, const ze_kernel_desc_t* description,
                                   ze_kernel_handle_t* made) {
  Client& client = Client::get();
  const Object& code = client.objects.get(module);
  Command command(Op::kCreateKernel, module);
  put_elements<ze_kernel_desc_t>(command, &given(description), 1, false);
  command.put_string(description->pKernelName);
  command.put(static_cast<uint8_t>(description->pKernelName != nullptr &&
                                   code.quiet_kernels.contains(description->pKernelName)));
  given(made);
  Reply reply = client.exchange(command);
  check(static_cast<ze_result_t>(reply.status));
  *made = reply.payload.get<ze_kernel_handle_t>();
  Object& kernel = client.objects.add(*made);
  kernel.name = description->pKernelName != nullptr ? description->pKernelName : "";
  kernel.shared.is_of_all = kernel.forces_residency = (description->flags & ZE_KERNEL_FLAG_FORCE_RESIDENCY) != 0;
  return ZE_RESULT_SUCCESS;
}

ze_result_t manual::zeKernelSetArgumentValue(ze_kernel_handle_t kernel, uint32_t index, size_t size,
                                             const void* value) {
  Client& client = Client::get();
  require(value == nullptr || size <= kMostElements, ZE_RESULT_ERROR_INVALID_KERNEL_ARGUMENT_SIZE);
  Command command(Op::kSetArgument, kernel, index, size);
  command.put_array(static_cast<const std::byte*>(value), size);
  Object& object = client.objects.get(kernel);
  return client.submit(
      command, ValidationKey().add(object.serial).add(index).add(size).add(note_argument(object, index, value, size)));
}

// SYCL asks before each launch.
ze_result_t manual::zeKernelSuggestGroupSize(ze_kernel_handle_t handle, uint32_t width, uint32_t height, uint32_t depth,
                                             uint32_t* x, uint32_t* y, uint32_t* z) {
  constexpr size_t kMostKept = 256;
  Object& kernel = Client::get().objects.get(handle);
  const std::lock_guard lock(kernel.query_mutex);
  const std::array range = {width, height, depth};
  if (const auto known = kernel.suggestions.find(range); known != kernel.suggestions.end()) {
    std::tie(given(x), given(y), given(z)) = std::tuple_cat(known->second);
    return ZE_RESULT_SUCCESS;
  }
  check(forward::zeKernelSuggestGroupSize(handle, width, height, depth, x, y, z));
  if (kernel.suggestions.size() == kMostKept) kernel.suggestions.clear();
  kernel.suggestions[range] = {*x, *y, *z};
  return ZE_RESULT_SUCCESS;
}

ze_result_t manual::zeKernelGetSourceAttributes(ze_kernel_handle_t handle, uint32_t* size, char** room) {
  Client& client = Client::get();
  Object& kernel = client.objects.get(handle);
  const std::lock_guard lock(kernel.query_mutex);
  if (kernel.texts.empty()) kernel.texts.emplace_back(client.call(Op::kGetSourceAttributes, handle).payload.get_text());
  std::string& attributes = kernel.texts.front();
  // Older versions of the API have the driver point to its own text, and newer ones have it fill the caller's room.
  if (room != nullptr && *room != nullptr && given(size) != 0) {
    *size = attributes.copy(*room, *size);
  } else {
    set_if_given(room, attributes.data());
    given(size) = attributes.size();
  }
  return ZE_RESULT_SUCCESS;
}

// To the driver, shared memory that does not migrate is host memory.
ze_result_t manual::zeKernelSetIndirectAccess(ze_kernel_handle_t kernel, ze_kernel_indirect_access_flags_t flags) {
  const ze_kernel_indirect_access_flags_t added =
      (flags & ZE_KERNEL_INDIRECT_ACCESS_FLAG_SHARED) != 0 ? ZE_KERNEL_INDIRECT_ACCESS_FLAG_HOST & ~flags : 0;
  check(forward::zeKernelSetIndirectAccess(kernel, flags | added));
  Object& object = Client::get().objects.get(kernel);
  object.added_access = added;
  object.shared.is_of_all = object.forces_residency || (flags & ZE_KERNEL_INDIRECT_ACCESS_FLAG_SHARED) != 0;
  return ZE_RESULT_SUCCESS;
}

ze_result_t manual::zeKernelGetIndirectAccess(ze_kernel_handle_t kernel, ze_kernel_indirect_access_flags_t* flags) {
  check(forward::zeKernelGetIndirectAccess(kernel, flags));
  *flags &= ~Client::get().objects.get(kernel).added_access;
  return ZE_RESULT_SUCCESS;
}

ze_result_t manual::zeCommandListAppendLaunchKernel(ze_command_list_handle_t list, ze_kernel_handle_t kernel,
                                                    const ze_group_count_t* groups, ze_event_handle_t signal,
                                                    uint32_t count, ze_event_handle_t* waits) {
  return launch(list, kernel,
                [&] { return forward::zeCommandListAppendLaunchKernel(list, kernel, groups, signal, count, waits); });
}

ze_result_t manual::zeCommandListAppendLaunchCooperativeKernel(ze_command_list_handle_t list, ze_kernel_handle_t kernel,
                                                               const ze_group_count_t* groups, ze_event_handle_t signal,
                                                               uint32_t count, ze_event_handle_t* waits) {
  return launch(list, kernel, [&] {
    return forward::zeCommandListAppendLaunchCooperativeKernel(list, kernel, groups, signal, count, waits);
  });
}

ze_result_t manual::zeCommandListAppendLaunchKernelIndirect(ze_command_list_handle_t list, ze_kernel_handle_t kernel,
                                                            const ze_group_count_t* groups, ze_event_handle_t signal,
                                                            uint32_t count, ze_event_handle_t* waits) {
  require_on_device(groups);
  return launch(list, kernel, [&] {
    return forward::zeCommandListAppendLaunchKernelIndirect(list, kernel, groups, signal, count, waits);
  });
}

ze_result_t manual::zeCommandListAppendLaunchMultipleKernelsIndirect(
    ze_command_list_handle_t list, uint32_t kernel_count, ze_kernel_handle_t* kernels, const uint32_t* launches,
    const ze_group_count_t* groups, ze_event_handle_t signal, uint32_t count, ze_event_handle_t* waits) {
  require_on_device(launches);
  require_on_device(groups);
  return launch(list, nullptr, [&] {
    return forward::zeCommandListAppendLaunchMultipleKernelsIndirect(list, kernel_count, kernels, launches, groups,
                                                                     signal, count, waits);
  });
}

}  // namespace calrun::shim::level_zero
