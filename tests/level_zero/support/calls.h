#pragma once

// The shapes that Level Zero's calls share: a result code, typed structures, and arrays that are counted and then
// filled.

#include <level_zero/ze_api.h>
#include <level_zero/zes_api.h>

#include <cstdint>
#include <span>
#include <string>
#include <type_traits>
#include <vector>

namespace calrun::test::ze {

std::string name_of(ze_result_t result);
std::string hex(std::span<const uint8_t> bytes);

// Throws, naming the line and the code.
void ok(ze_result_t result, const char* file = __builtin_FILE(), int line = __builtin_LINE());
// Throws, naming the entry point and the code.
void ok_from(const void* entry_point, ze_result_t result);

template <class Structure>
struct TypeOf;

#define CALRUN_ZE_TYPE(structure, tag) \
  template <>                          \
  struct TypeOf<structure> : std::integral_constant<decltype(tag), tag> {}
CALRUN_ZE_TYPE(ze_command_list_desc_t, ZE_STRUCTURE_TYPE_COMMAND_LIST_DESC);
CALRUN_ZE_TYPE(ze_command_queue_desc_t, ZE_STRUCTURE_TYPE_COMMAND_QUEUE_DESC);
CALRUN_ZE_TYPE(ze_command_queue_group_properties_t, ZE_STRUCTURE_TYPE_COMMAND_QUEUE_GROUP_PROPERTIES);
CALRUN_ZE_TYPE(ze_context_desc_t, ZE_STRUCTURE_TYPE_CONTEXT_DESC);
CALRUN_ZE_TYPE(ze_device_cache_properties_t, ZE_STRUCTURE_TYPE_DEVICE_CACHE_PROPERTIES);
CALRUN_ZE_TYPE(ze_device_compute_properties_t, ZE_STRUCTURE_TYPE_DEVICE_COMPUTE_PROPERTIES);
CALRUN_ZE_TYPE(ze_device_external_memory_properties_t, ZE_STRUCTURE_TYPE_DEVICE_EXTERNAL_MEMORY_PROPERTIES);
CALRUN_ZE_TYPE(ze_device_image_properties_t, ZE_STRUCTURE_TYPE_DEVICE_IMAGE_PROPERTIES);
CALRUN_ZE_TYPE(ze_device_mem_alloc_desc_t, ZE_STRUCTURE_TYPE_DEVICE_MEM_ALLOC_DESC);
CALRUN_ZE_TYPE(ze_device_memory_access_properties_t, ZE_STRUCTURE_TYPE_DEVICE_MEMORY_ACCESS_PROPERTIES);
CALRUN_ZE_TYPE(ze_device_memory_ext_properties_t, ZE_STRUCTURE_TYPE_DEVICE_MEMORY_EXT_PROPERTIES);
CALRUN_ZE_TYPE(ze_device_memory_properties_t, ZE_STRUCTURE_TYPE_DEVICE_MEMORY_PROPERTIES);
CALRUN_ZE_TYPE(ze_device_module_properties_t, ZE_STRUCTURE_TYPE_DEVICE_MODULE_PROPERTIES);
CALRUN_ZE_TYPE(ze_device_p2p_properties_t, ZE_STRUCTURE_TYPE_DEVICE_P2P_PROPERTIES);
CALRUN_ZE_TYPE(ze_device_properties_t, ZE_STRUCTURE_TYPE_DEVICE_PROPERTIES);
CALRUN_ZE_TYPE(ze_driver_ipc_properties_t, ZE_STRUCTURE_TYPE_DRIVER_IPC_PROPERTIES);
CALRUN_ZE_TYPE(ze_driver_properties_t, ZE_STRUCTURE_TYPE_DRIVER_PROPERTIES);
CALRUN_ZE_TYPE(ze_eu_count_ext_t, ZE_STRUCTURE_TYPE_EU_COUNT_EXT);
CALRUN_ZE_TYPE(ze_event_desc_t, ZE_STRUCTURE_TYPE_EVENT_DESC);
CALRUN_ZE_TYPE(ze_event_pool_desc_t, ZE_STRUCTURE_TYPE_EVENT_POOL_DESC);
CALRUN_ZE_TYPE(ze_fence_desc_t, ZE_STRUCTURE_TYPE_FENCE_DESC);
CALRUN_ZE_TYPE(ze_float_atomic_ext_properties_t, ZE_STRUCTURE_TYPE_FLOAT_ATOMIC_EXT_PROPERTIES);
CALRUN_ZE_TYPE(ze_host_mem_alloc_desc_t, ZE_STRUCTURE_TYPE_HOST_MEM_ALLOC_DESC);
CALRUN_ZE_TYPE(ze_image_desc_t, ZE_STRUCTURE_TYPE_IMAGE_DESC);
CALRUN_ZE_TYPE(ze_image_properties_t, ZE_STRUCTURE_TYPE_IMAGE_PROPERTIES);
CALRUN_ZE_TYPE(ze_kernel_desc_t, ZE_STRUCTURE_TYPE_KERNEL_DESC);
CALRUN_ZE_TYPE(ze_kernel_preferred_group_size_properties_t, ZE_STRUCTURE_TYPE_KERNEL_PREFERRED_GROUP_SIZE_PROPERTIES);
CALRUN_ZE_TYPE(ze_kernel_properties_t, ZE_STRUCTURE_TYPE_KERNEL_PROPERTIES);
CALRUN_ZE_TYPE(ze_memory_allocation_properties_t, ZE_STRUCTURE_TYPE_MEMORY_ALLOCATION_PROPERTIES);
CALRUN_ZE_TYPE(ze_memory_free_ext_desc_t, ZE_STRUCTURE_TYPE_MEMORY_FREE_EXT_DESC);
CALRUN_ZE_TYPE(ze_module_desc_t, ZE_STRUCTURE_TYPE_MODULE_DESC);
CALRUN_ZE_TYPE(ze_module_program_exp_desc_t, ZE_STRUCTURE_TYPE_MODULE_PROGRAM_EXP_DESC);
CALRUN_ZE_TYPE(ze_module_properties_t, ZE_STRUCTURE_TYPE_MODULE_PROPERTIES);
CALRUN_ZE_TYPE(ze_pci_ext_properties_t, ZE_STRUCTURE_TYPE_PCI_EXT_PROPERTIES);
CALRUN_ZE_TYPE(ze_physical_mem_desc_t, ZE_STRUCTURE_TYPE_PHYSICAL_MEM_DESC);
CALRUN_ZE_TYPE(ze_relaxed_allocation_limits_exp_desc_t, ZE_STRUCTURE_TYPE_RELAXED_ALLOCATION_LIMITS_EXP_DESC);
CALRUN_ZE_TYPE(ze_sampler_desc_t, ZE_STRUCTURE_TYPE_SAMPLER_DESC);
CALRUN_ZE_TYPE(zes_device_properties_t, ZES_STRUCTURE_TYPE_DEVICE_PROPERTIES);
CALRUN_ZE_TYPE(zes_device_state_t, ZES_STRUCTURE_TYPE_DEVICE_STATE);
CALRUN_ZE_TYPE(zes_freq_properties_t, ZES_STRUCTURE_TYPE_FREQ_PROPERTIES);
CALRUN_ZE_TYPE(zes_freq_state_t, ZES_STRUCTURE_TYPE_FREQ_STATE);
CALRUN_ZE_TYPE(zes_mem_properties_t, ZES_STRUCTURE_TYPE_MEM_PROPERTIES);
CALRUN_ZE_TYPE(zes_mem_state_t, ZES_STRUCTURE_TYPE_MEM_STATE);
CALRUN_ZE_TYPE(zes_pci_properties_t, ZES_STRUCTURE_TYPE_PCI_PROPERTIES);
#undef CALRUN_ZE_TYPE

// All zero, but for the `stype` of a structure that has one.
template <class T>
T blank() {
  T value{};
  if constexpr (requires { value.stype; }) value.stype = TypeOf<T>::value;
  return value;
}

// What a call returns through its last parameter: get<ze_device_properties_t>(zeDeviceGetProperties, device).
template <class Out, class Call, class... Arguments>
Out get(Call* call, const Arguments&... arguments) {
  Out out = blank<Out>();
  ok_from(reinterpret_cast<const void*>(call), call(arguments..., &out));
  return out;
}

// Counts, and then fills: get_all<ze_device_handle_t>(zeDeviceGet, driver).
template <class Item, class Count = uint32_t, class Call, class... Arguments>
std::vector<Item> get_all(Call* call, const Arguments&... arguments) {
  Count count = 0;
  ok_from(reinterpret_cast<const void*>(call), call(arguments..., &count, nullptr));
  std::vector<Item> items(count, blank<Item>());
  if (count > 0) ok_from(reinterpret_cast<const void*>(call), call(arguments..., &count, items.data()));
  items.resize(count);
  return items;
}

}  // namespace calrun::test::ze
