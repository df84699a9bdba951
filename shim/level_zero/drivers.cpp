// Starting up, and what the driver is said to offer.

#include <algorithm>

#include "protocol/base/log.h"
#include "protocol/level_zero/affinity_mask.h"
#include "shim/core/first_time.h"
#include "shim/level_zero/marshallers.h"

namespace calrun::shim::level_zero {
namespace {

// From 1.14 on, programs launch with arguments whose sizes only the driver knows.
constexpr uint32_t kNewestVersion = std::min<uint32_t>(ZE_API_VERSION_CURRENT, ZE_MAKE_VERSION(1, 13));

// The extensions that work through the service, if the headers have that minor version.
constexpr auto kExtensions = std::to_array<std::pair<std::string_view, uint32_t>>({
    {"ZE_experimental_bandwidth_properties", 4},
    {"ZE_experimental_event_query_timestamps", 4},
    {"ZE_experimental_global_offset", 4},
    {"ZE_experimental_image_memory_properties", 4},
    {"ZE_experimental_image_view", 4},
    {"ZE_experimental_image_view_planar", 4},
    {"ZE_experimental_module_program", 4},
    {"ZE_experimental_relaxed_allocation_limits", 4},
    {"ZE_experimental_scheduling_hints", 4},
    {"ZE_extension_bfloat16_conversions", 4},
    {"ZE_extension_device_memory_properties", 4},
    {"ZE_extension_eu_count", 4},
    {"ZE_extension_float_atomics", 4},
    {"ZE_extension_image_copy", 4},
    {"ZE_extension_image_query_alloc_properties", 4},
    {"ZE_extension_linkage_inspection", 4},
    {"ZE_extension_linkonce_odr", 4},
    {"ZE_extension_memory_compression_hints", 4},
    {"ZE_extension_memory_free_policies", 4},
    {"ZE_extension_pci_properties", 4},
    {"ZE_extension_relaxed_allocation_limits", 4},
    {"ZE_extension_srgb", 4},
    {"ZE_extension_subgroups", 4},
    {"ZE_extension_device_ip_version", 5},
    {"ZE_extension_image_view", 5},
    {"ZE_extension_image_view_planar", 5},
    {"ZE_extension_kernel_max_group_size_properties", 5},
    {"ZE_extension_event_query_kernel_timestamps", 6},
    {"ZE_experimental_event_pool_counter_based", 8},
    {"ZE_extension_kernel_binary_exp", 11},
    {"ZE_extension_device_cache_line_size", 13},
    {"ZE_extension_device_vector_sizes", 13},
    {"ZE_intel_experimental_device_block_array_properties", 4},
    {"ZE_intel_experimental_device_module_dp_properties", 4},
    {"ZE_intel_experimental_xe_device_properties", 4},
    {"ZE_intel_get_driver_version_string", 4},
    {"ZEX_driver_import_host_pointer", 4},
    {"ZEX_intel_experimental_queue_copy_operations_offload_hint", 4},
    {"ZEX_mem_ipc_handles", 4},
});

bool is_forwarded(const ze_driver_extension_properties_t& extension) {
  return std::any_of(kExtensions.begin(), kExtensions.end(), [&](const auto& known) {
    return known.first == extension.name && known.second <= ZE_MINOR_VERSION(kNewestVersion);
  });
}

ze_result_t start(uint32_t flags, bool is_for_sysman) {
  const char* mask = getenv("ZE_AFFINITY_MASK");
  try {
    // Here, because a bad mask crashes Intel's driver.
    parse_affinity_mask(mask != nullptr ? mask : "");
  } catch (const Error& error) {
    if (is_first_time(error.what())) log::error("{}", error.what());
    return ZE_RESULT_ERROR_UNINITIALIZED;
  }
  Client& client = Client::connected();
  const Settings& settings = client.connection.settings();
  if (settings.redirect_level_zero && is_first_time("CAL_REDIRECT_L0")) {
    log::warning("CAL_REDIRECT_L0 was set too late to have an effect: set it before calrun or its setvars script");
  }
  Command command(Op::kInit, flags, static_cast<uint8_t>(is_for_sysman),
                  ClientSettings{settings.spread_compute, settings.spread_copies});
  for (const char* name : {"ZE_AFFINITY_MASK", "ZE_FLAT_DEVICE_HIERARCHY", "ZE_ENABLE_PCI_ID_DEVICE_ORDER"})
    command.put_string(getenv(name));
  Reply reply;
  try {
    reply = client.exchange(command);
  } catch (const Disconnected&) {
    client.connection.channel().check_lifeline();
    // The service is there, and has no device under this client's policy.
    return ZE_RESULT_ERROR_UNINITIALIZED;
  }
  if (const char* remark = reply.payload.empty() ? nullptr : reply.payload.get_string();
      remark != nullptr && is_first_time(remark)) {
    log::error("{}", remark);
  }
  return static_cast<ze_result_t>(reply.status);
}

}  // namespace

ze_result_t manual::zeInit(ze_init_flags_t flags) {
  require(flags <= (ZE_INIT_FLAG_GPU_ONLY | ZE_INIT_FLAG_VPU_ONLY), ZE_RESULT_ERROR_INVALID_ENUMERATION);
  return start(flags, false);
}

#ifdef CALRUN_HAS_zesInit
ze_result_t manual::zesInit(zes_init_flags_t flags) { return start(flags, true); }
#endif

#ifdef CALRUN_HAS_zeInitDrivers
ze_result_t manual::zeInitDrivers(uint32_t* count, ze_driver_handle_t* drivers,
                                  ze_init_driver_type_desc_t* description) {
  // The two kinds have the same bits in both calls.
  const uint32_t kinds = given(description).flags & (ZE_INIT_DRIVER_TYPE_FLAG_GPU | ZE_INIT_DRIVER_TYPE_FLAG_NPU);
  require(kinds != 0, ZE_RESULT_ERROR_INVALID_ENUMERATION);
  check(start(description->flags == UINT32_MAX ? 0 : kinds, false));
  return forward::zeDriverGet(count, drivers);
}
#endif

#ifdef CALRUN_HAS_zeDriverGetLastErrorDescription
ze_result_t manual::zeDriverGetLastErrorDescription(ze_driver_handle_t driver, const char** description) {
  // The API keeps the text valid until the thread's next call.
  thread_local std::array<char, 1024> kept;
  Reply reply = Client::get().call(Op::kGetLastError, driver);
  const char* answered = reply.payload.get_string();
  snprintf(kept.data(), kept.size(), "%s", answered != nullptr ? answered : "");
  given(description) = kept.data();
  return ZE_RESULT_SUCCESS;
}
#endif

ze_result_t manual::zeDriverGetApiVersion(ze_driver_handle_t driver, ze_api_version_t* version) {
  check(forward::zeDriverGetApiVersion(driver, version));
  *version = std::min(*version, static_cast<ze_api_version_t>(kNewestVersion));
  return ZE_RESULT_SUCCESS;
}

ze_result_t manual::zeDriverGetExtensionProperties(ze_driver_handle_t driver, uint32_t* count,
                                                   ze_driver_extension_properties_t* room) {
  uint32_t offered = 0;
  check(forward::zeDriverGetExtensionProperties(driver, &offered, nullptr));
  std::vector<ze_driver_extension_properties_t> extensions(offered);
  if (offered != 0) check(forward::zeDriverGetExtensionProperties(driver, &offered, extensions.data()));
  std::erase_if(extensions, [](const auto& extension) { return !is_forwarded(extension); });
  const size_t copied = room != nullptr ? std::min<size_t>(given(count), extensions.size()) : 0;
  std::copy_n(extensions.begin(), copied, room);
  given(count) = copied != 0 ? copied : extensions.size();
  return ZE_RESULT_SUCCESS;
}

// Programs ask in order to learn what there is, so a function that is not forwarded is simply not there.
ze_result_t manual::zeDriverGetExtensionFunctionAddress(ze_driver_handle_t driver, const char* name, void** function) {
  require(driver != nullptr, ZE_RESULT_ERROR_INVALID_NULL_HANDLE);
  given(function) = nullptr;
  void* ours = extension_function(&given(name));
  if (ours == nullptr) log::info("the vendor's function {} is not forwarded", name);
  require(ours != nullptr);
  Command command(Op::kFindFunction, driver);
  command.put_string(name);
  check(static_cast<ze_result_t>(Client::get().exchange(command).status));
  *function = ours;
  return ZE_RESULT_SUCCESS;
}

// As in Intel's driver, the size leaves out the terminator, and none is written.
ze_result_t manual::zeIntelGetDriverVersionString(ze_driver_handle_t driver, char* room, size_t* size) {
  Reply reply = Client::get().call(Op::kGetVersionString, driver);
  const std::string_view version = reply.payload.get_text();
  if (given(size) == 0) {
    *size = version.size();
  } else {
    version.copy(&given(room), *size);
  }
  return ZE_RESULT_SUCCESS;
}

ze_result_t manual::zeDeviceGetMemoryAccessProperties(ze_device_handle_t device,
                                                      ze_device_memory_access_properties_t* properties) {
  check(forward::zeDeviceGetMemoryAccessProperties(device, properties));
  // Shared memory is either host memory, or in one place at a time.
  constexpr uint32_t kNotConcurrent = ZE_MEMORY_ACCESS_CAP_FLAG_RW | ZE_MEMORY_ACCESS_CAP_FLAG_ATOMIC;
  properties->sharedSingleDeviceAllocCapabilities &=
      Client::get().is_integrated(device) ? properties->hostAllocCapabilities : kNotConcurrent;
  properties->sharedCrossDeviceAllocCapabilities &= properties->hostAllocCapabilities;
  properties->sharedSystemAllocCapabilities = 0;
  return ZE_RESULT_SUCCESS;
}

ze_result_t manual::zeDeviceGetExternalMemoryProperties(ze_device_handle_t device,
                                                        ze_device_external_memory_properties_t* properties) {
  check(forward::zeDeviceGetExternalMemoryProperties(device, properties));
  properties->imageImportTypes = properties->imageExportTypes = 0;
  return ZE_RESULT_SUCCESS;
}

ze_result_t manual::zeContextCreate(ze_driver_handle_t driver, const ze_context_desc_t* description,
                                    ze_context_handle_t* context) {
  return manual::zeContextCreateEx(driver, description, 0, nullptr, context);
}

ze_result_t manual::zeContextCreateEx(ze_driver_handle_t driver, const ze_context_desc_t* description, uint32_t count,
                                      ze_device_handle_t* devices, ze_context_handle_t* context) {
  check(forward::zeContextCreateEx(driver, description, count, devices, context));
  Client::get().objects.get(*context).driver = driver;
  return ZE_RESULT_SUCCESS;
}

ze_result_t manual::zesDeviceGetProperties(zes_device_handle_t device, zes_device_properties_t* properties) {
  void* chain_of_core = given(properties).core.pNext;
  const ze_result_t status = forward::zesDeviceGetProperties(device, properties);
  properties->core.pNext = chain_of_core;
  return status;
}

ze_result_t manual::zesRasGetState(zes_ras_handle_t errors, ze_bool_t clears, zes_ras_state_t* state) {
  if (clears != 0) refuse("clearing a device's error counters");
  return forward::zesRasGetState(errors, clears, state);
}

}  // namespace calrun::shim::level_zero
