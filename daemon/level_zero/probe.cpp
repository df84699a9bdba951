#include <array>

#include "daemon/cli/probe/probe.h"
#include "protocol/level_zero/api.h"
#include "protocol/level_zero/wire_types.h"

namespace calrun::probe {
namespace {

// kernel void fill(global int* out) { *out = kAnswer; }, in SPIR-V. An instruction starts with its length and opcode.
// clang-format off
constexpr auto kFillSpirv = std::to_array<uint32_t>({
    0x07230203, 0x00010000, 0, 9, 0,     // The header, with ids below 9
    2 << 16 | 17, 4,                     // Capability Addresses
    2 << 16 | 17, 6,                     // Capability Kernel
    3 << 16 | 14, 2, 2,                  // MemoryModel Physical64 OpenCL
    5 << 16 | 15, 6, 1, 0x6c6c6966, 0,   // EntryPoint Kernel %1 "fill"
    3 << 16 | 3, 3, 102000,              // Source OpenCL_C 1.2
    2 << 16 | 19, 2,                     // %2 = TypeVoid
    4 << 16 | 21, 3, 32, 0,              // %3 = TypeInt 32
    4 << 16 | 32, 4, 5, 3,               // %4 = TypePointer CrossWorkgroup %3
    4 << 16 | 33, 5, 2, 4,               // %5 = TypeFunction %2 %4
    4 << 16 | 43, 3, 6, kAnswer,         // %6 = Constant %3
    5 << 16 | 54, 2, 1, 0, 5,            // %1 = Function %2 None %5
    3 << 16 | 55, 4, 7,                  // %7 = FunctionParameter %4
    2 << 16 | 248, 8,                    // %8 = Label
    5 << 16 | 62, 7, 6, 2, 4,            // Store %7 %6 Aligned 4
    1 << 16 | 253,                       // Return
    1 << 16 | 56,                        // FunctionEnd
});
// clang-format on

Bench set_up_level_zero(void* library, ze_driver_handle_t driver, ze_device_handle_t device) {
  const auto plain_context = level_zero::tagged<ze_context_desc_t>(ZE_STRUCTURE_TYPE_CONTEXT_DESC);
  ze_context_handle_t context = nullptr;
  CALRUN_CHECKED(zeContextCreate, driver, &plain_context, &context);
  const ze_module_desc_t code{ZE_STRUCTURE_TYPE_MODULE_DESC,
                              nullptr,
                              ZE_MODULE_FORMAT_IL_SPIRV,
                              sizeof kFillSpirv,
                              reinterpret_cast<const uint8_t*>(kFillSpirv.data()),
                              "",
                              nullptr};
  ze_module_handle_t module = nullptr;
  CALRUN_CHECKED(zeModuleCreate, context, device, &code, &module, nullptr);
  const ze_kernel_desc_t named{ZE_STRUCTURE_TYPE_KERNEL_DESC, nullptr, 0, "fill"};
  ze_kernel_handle_t kernel = nullptr;
  CALRUN_CHECKED(zeKernelCreate, module, &named, &kernel);
  const auto plain_memory = level_zero::tagged<ze_device_mem_alloc_desc_t>(ZE_STRUCTURE_TYPE_DEVICE_MEM_ALLOC_DESC);
  void* memory = nullptr;
  CALRUN_CHECKED(zeMemAllocDevice, context, &plain_memory, kTestInts * sizeof(int), 0, device, &memory);
  CALRUN_CHECKED(zeKernelSetArgumentValue, kernel, 0, sizeof memory, &memory);
  CALRUN_CHECKED(zeKernelSetGroupSize, kernel, 1, 1, 1);
  const auto queue = level_zero::tagged<ze_command_queue_desc_t>(ZE_STRUCTURE_TYPE_COMMAND_QUEUE_DESC);
  ze_command_list_handle_t list = nullptr;
  CALRUN_CHECKED(zeCommandListCreateImmediate, context, device, &queue, &list);
  const ze_event_pool_desc_t one{ZE_STRUCTURE_TYPE_EVENT_POOL_DESC, nullptr, ZE_EVENT_POOL_FLAG_HOST_VISIBLE, 1};
  ze_event_pool_handle_t pool = nullptr;
  CALRUN_CHECKED(zeEventPoolCreate, context, &one, 0, nullptr, &pool);
  const ze_event_desc_t for_host{ZE_STRUCTURE_TYPE_EVENT_DESC, nullptr, 0, ZE_EVENT_SCOPE_FLAG_HOST,
                                 ZE_EVENT_SCOPE_FLAG_HOST};
  ze_event_handle_t event = nullptr;
  CALRUN_CHECKED(zeEventCreate, pool, &for_host, &event);
  const auto wait = [=] {
    CALRUN_CHECKED(zeCommandListAppendBarrier, list, event, 0, nullptr);
    CALRUN_CHECKED(zeEventHostSynchronize, event, UINT64_MAX);
    CALRUN_CHECKED(zeEventHostReset, event);
  };
  const auto copy = [=](void* to, const void* from, size_t size) {
    CALRUN_CHECKED(zeCommandListAppendBarrier, list, nullptr, 0, nullptr);
    CALRUN_CHECKED(zeCommandListAppendMemoryCopy, list, to, from, size, nullptr, 0, nullptr);
    wait();
  };
  return {[=](std::span<const int> data) { copy(memory, data.data(), data.size_bytes()); },
          [=](std::span<int> data) { copy(data.data(), memory, data.size_bytes()); },
          [=] {
            const ze_group_count_t groups{1, 1, 1};
            CALRUN_CHECKED(zeCommandListAppendLaunchKernel, list, kernel, &groups, nullptr, 0, nullptr);
          },
          wait, nullptr};
}

FoundDevice describe_level_zero_device(void* library, ze_driver_handle_t driver, ze_device_handle_t device,
                                       bool is_first) {
  auto properties = level_zero::tagged<ze_device_properties_t>(ZE_STRUCTURE_TYPE_DEVICE_PROPERTIES);
  CALRUN_CHECKED(zeDeviceGetProperties, device, &properties);
  std::vector memories(16,
                       level_zero::tagged<ze_device_memory_properties_t>(ZE_STRUCTURE_TYPE_DEVICE_MEMORY_PROPERTIES));
  uint32_t count = memories.size();
  CALRUN_CHECKED(zeDeviceGetMemoryProperties, device, &count, memories.data());
  uint64_t total = 0;
  for (const auto& memory : memories) total += memory.totalSize;
  const bool is_gpu = properties.type == ZE_DEVICE_TYPE_GPU;
  return {
      text("{}, {}, {}", static_cast<const char*>(properties.name), is_gpu ? "GPU" : "no GPU", describe_bytes(total)),
      is_gpu, is_first, [=] { return set_up_level_zero(library, driver, device); }};
}

std::vector<FoundDevice> find_level_zero_devices(void* library) {
  CALRUN_CHECKED(zeInit, 0);
  uint32_t count = 0;
  CALRUN_CHECKED(zeDriverGet, &count, nullptr);
  std::vector<ze_driver_handle_t> drivers(count);
  CALRUN_CHECKED(zeDriverGet, &count, drivers.data());
  std::vector<FoundDevice> found;
  for (ze_driver_handle_t driver : drivers) {
    ze_api_version_t version{};
    CALRUN_CHECKED(zeDriverGetApiVersion, driver, &version);
    puts(text("driver: Level Zero {}.{}", ZE_MAJOR_VERSION(version), ZE_MINOR_VERSION(version)).c_str());
    CALRUN_CHECKED(zeDeviceGet, driver, &(count = 0), nullptr);
    std::vector<ze_device_handle_t> devices(count);
    CALRUN_CHECKED(zeDeviceGet, driver, &count, devices.data());
    for (ze_device_handle_t device : devices)
      found.push_back(describe_level_zero_device(library, driver, device, device == devices.front()));
  }
  return found;
}

}  // namespace

ApiProbe probe_of_level_zero() { return {find_level_zero_devices}; }

}  // namespace calrun::probe
