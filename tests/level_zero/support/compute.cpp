#include "tests/level_zero/support/compute.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <numeric>
#include <stdexcept>

namespace calrun::test::ze {
namespace {

std::filesystem::path module_path(const std::string& name) {
  return std::filesystem::read_symlink("/proc/self/exe").parent_path() / "kernels" / name;
}

uint32_t compute_group_of(ze_device_handle_t device) {
  const auto group = find_group(device, ZE_COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COMPUTE);
  if (!group) throw std::runtime_error("the device has no compute engine");
  return *group;
}

}  // namespace

const char* name_of(Kind kind) {
  return std::array{"device", "host", "shared", "ordinary"}.at(static_cast<size_t>(kind));
}

ze_driver_handle_t first_driver() {
  static ze_driver_handle_t found = [] {
    ok(zeInit(0));
    for (ze_driver_handle_t driver : get_all<ze_driver_handle_t>(zeDriverGet)) {
      if (!devices_of(driver).empty()) return driver;
    }
    throw std::runtime_error("no driver has a device");
  }();
  return found;
}

Devices devices_of(ze_driver_handle_t driver) { return get_all<ze_device_handle_t>(zeDeviceGet, driver); }

Devices sub_devices_of(ze_device_handle_t device) { return get_all<ze_device_handle_t>(zeDeviceGetSubDevices, device); }

ze_device_properties_t properties_of(ze_device_handle_t device) {
  return get<ze_device_properties_t>(zeDeviceGetProperties, device);
}

std::vector<ze_command_queue_group_properties_t> queue_groups_of(ze_device_handle_t device) {
  return get_all<ze_command_queue_group_properties_t>(zeDeviceGetCommandQueueGroupProperties, device);
}

std::optional<uint32_t> find_group(ze_device_handle_t device, uint32_t wanted, uint32_t unwanted) {
  const auto groups = queue_groups_of(device);
  for (uint32_t ordinal = 0; ordinal < groups.size(); ++ordinal) {
    if ((groups[ordinal].flags & (wanted | unwanted)) == wanted) return ordinal;
  }
  return std::nullopt;
}

bool has_extension(ze_driver_handle_t driver, std::string_view name) {
  const auto all = get_all<ze_driver_extension_properties_t>(zeDriverGetExtensionProperties, driver);
  return std::any_of(all.begin(), all.end(), [&](const auto& extension) { return extension.name == name; });
}

bool has_module_file(const std::string& name) { return std::filesystem::exists(module_path(name)); }

Bytes read_module_file(const std::string& name) {
  std::ifstream file(module_path(name), std::ios::binary);
  if (!file) throw std::runtime_error("cannot read " + module_path(name).string());
  return {std::istreambuf_iterator<char>(file), {}};
}

ze_module_desc_t describe_module(const Bytes& code, ze_module_format_t format) {
  auto description = blank<ze_module_desc_t>();
  description.format = format;
  description.inputSize = code.size();
  description.pInputModule = code.data();
  return description;
}

Ints pattern(size_t count, int first) {
  Ints values(count);
  std::iota(values.begin(), values.end(), first);
  return values;
}

Bytes noise(size_t size, unsigned seed) {
  Bytes bytes(size);
  uint64_t state = seed;
  for (size_t at = 0; at < size; at += sizeof(state)) {
    state = state * 6364136223846793005U + 1442695040888963407U;
    const uint64_t word = state ^ (state >> 32);
    std::memcpy(&bytes[at], &word, std::min(sizeof(word), size - at));
  }
  return bytes;
}

bool has_driver_loaded() {
  std::ifstream maps("/proc/self/maps");
  for (std::string line; std::getline(maps, line);) {
    if (line.find("libze_test") != std::string::npos || line.find("libze_intel") != std::string::npos) return true;
  }
  return false;
}

void append_barrier(ze_command_list_handle_t list, Order order) {
  ok(zeCommandListAppendBarrier(list, order.signal, order.waits(), order.wait_list()));
}

void append_copy(ze_command_list_handle_t list, void* to, const void* from, size_t size, Order order) {
  ok(zeCommandListAppendMemoryCopy(list, to, from, size, order.signal, order.waits(), order.wait_list()));
}

void append_launch(ze_command_list_handle_t list, ze_kernel_handle_t kernel, ze_group_count_t groups, Order order) {
  ok(zeCommandListAppendLaunchKernel(list, kernel, &groups, order.signal, order.waits(), order.wait_list()));
}

void execute(ze_command_queue_handle_t queue, ze_command_list_handle_t list, ze_fence_handle_t fence) {
  ok(zeCommandQueueExecuteCommandLists(queue, 1, &list, fence));
}

void submit(ze_command_queue_handle_t queue, ze_command_list_handle_t list, ze_fence_handle_t fence) {
  ok(zeCommandListClose(list));
  execute(queue, list, fence);
}

void wait_for(ze_command_queue_handle_t queue) { ok(zeCommandQueueSynchronize(queue, kPatience)); }

void wait_for(ze_event_handle_t event) { ok(zeEventHostSynchronize(event, kPatience)); }

void wait_for(ze_fence_handle_t fence) { ok(zeFenceHostSynchronize(fence, kPatience)); }

Compute::Compute(ze_device_handle_t chosen, ze_context_handle_t borrowed)
    : driver(first_driver()),
      device(chosen == nullptr ? devices_of(driver).front() : chosen),
      context(borrowed),
      compute_group(compute_group_of(device)) {
  if (context == nullptr) {
    const auto description = blank<ze_context_desc_t>();
    context = keep(get<ze_context_handle_t>(zeContextCreate, driver, &description), zeContextDestroy);
  }
  queue = make_queue(describe_queue());
  list = make_list();
  copy_list_ = make_list();
}

Compute::~Compute() { release(); }

ze_result_t Compute::release() {
  ze_result_t first = ZE_RESULT_SUCCESS;
  const auto note = [&](ze_result_t result) {
    if (first == ZE_RESULT_SUCCESS) first = result;
  };
  for (; !gates_.empty(); gates_.pop_back()) {
    if (zeEventQueryStatus(gates_.back()) == ZE_RESULT_NOT_READY) note(zeEventHostSignal(gates_.back()));
  }
  for (; !queues_.empty(); queues_.pop_back()) note(zeCommandQueueSynchronize(queues_.back(), kPatience));
  for (; !deferred_.empty(); deferred_.pop_back()) note(deferred_.back()());
  return first;
}

void Compute::defer(std::function<ze_result_t()> clean_up) { deferred_.push_back(std::move(clean_up)); }

ze_command_queue_desc_t Compute::describe_queue(std::optional<uint32_t> group) const {
  auto description = blank<ze_command_queue_desc_t>();
  description.ordinal = group.value_or(compute_group);
  description.mode = ZE_COMMAND_QUEUE_MODE_ASYNCHRONOUS;
  return description;
}

ze_command_queue_handle_t Compute::make_queue(const ze_command_queue_desc_t& description) {
  queues_.push_back(get<ze_command_queue_handle_t>(zeCommandQueueCreate, context, device, &description));
  return keep(queues_.back(), zeCommandQueueDestroy);
}

ze_command_list_handle_t Compute::make_list(std::optional<uint32_t> group) {
  auto description = blank<ze_command_list_desc_t>();
  description.commandQueueGroupOrdinal = group.value_or(compute_group);
  return keep(get<ze_command_list_handle_t>(zeCommandListCreate, context, device, &description), zeCommandListDestroy);
}

ze_command_list_handle_t Compute::make_immediate_list(ze_command_queue_mode_t mode, std::optional<uint32_t> group) {
  auto description = describe_queue(group);
  description.mode = mode;
  return keep(get<ze_command_list_handle_t>(zeCommandListCreateImmediate, context, device, &description),
              zeCommandListDestroy);
}

ze_fence_handle_t Compute::make_fence(ze_fence_flags_t flags) {
  auto description = blank<ze_fence_desc_t>();
  description.flags = flags;
  return keep(get<ze_fence_handle_t>(zeFenceCreate, queue, &description), zeFenceDestroy);
}

ze_event_pool_handle_t Compute::make_pool(uint32_t count, ze_event_pool_flags_t flags) {
  auto description = blank<ze_event_pool_desc_t>();
  description.flags = flags;
  description.count = count;
  return keep(get<ze_event_pool_handle_t>(zeEventPoolCreate, context, &description, 0, nullptr), zeEventPoolDestroy);
}

ze_event_handle_t Compute::make_event(ze_event_pool_handle_t pool, uint32_t index) {
  auto description = blank<ze_event_desc_t>();
  description.index = index;
  description.signal = description.wait = ZE_EVENT_SCOPE_FLAG_HOST;
  return keep(get<ze_event_handle_t>(zeEventCreate, pool, &description), zeEventDestroy);
}

ze_event_handle_t Compute::make_gate() { return gates_.emplace_back(make_event()); }

ze_module_handle_t Compute::make_module(const ze_module_desc_t& description) {
  ze_module_handle_t module = nullptr;
  ok(zeModuleCreate(context, device, &description, &module, nullptr));
  return keep(module, zeModuleDestroy);
}

ze_module_handle_t Compute::load_module(const std::string& name) {
  return make_module(describe_module(read_module_file(name)));
}

ze_kernel_handle_t Compute::make_kernel(ze_module_handle_t module, const char* name) {
  auto description = blank<ze_kernel_desc_t>();
  description.pKernelName = name;
  ze_kernel_handle_t kernel = keep(get<ze_kernel_handle_t>(zeKernelCreate, module, &description), zeKernelDestroy);
  ok(zeKernelSetGroupSize(kernel, kGroupSize, 1, 1));
  return kernel;
}

ze_result_t Compute::try_allocate(Kind kind, size_t size, size_t alignment, void** memory) const {
  const auto on_device = blank<ze_device_mem_alloc_desc_t>();
  const auto on_host = blank<ze_host_mem_alloc_desc_t>();
  if (kind == Kind::kDevice) return zeMemAllocDevice(context, &on_device, size, alignment, device, memory);
  if (kind == Kind::kHost) return zeMemAllocHost(context, &on_host, size, alignment, memory);
  return zeMemAllocShared(context, &on_device, &on_host, size, alignment, device, memory);
}

void* Compute::allocate_bytes(Kind kind, size_t size) {
  void* memory = nullptr;
  if (kind == Kind::kOrdinary) {
    memory = std::calloc(size, 1);
    if (memory == nullptr) throw std::bad_alloc();
    defer([memory] {
      std::free(memory);
      return ZE_RESULT_SUCCESS;
    });
  } else {
    ok(try_allocate(kind, size, 0, &memory));
    defer([this, memory] { return zeMemFree(context, memory); });
  }
  return memory;
}

void Compute::copy_now(void* to, const void* from, size_t size) const {
  append_copy(copy_list_, to, from, size);
  submit(queue, copy_list_);
  wait_for(queue);
  ok(zeCommandListReset(copy_list_));
}

void Compute::run() const {
  submit(queue, list);
  wait_for(queue);
  ok(zeCommandListReset(list));
}

}  // namespace calrun::test::ze
