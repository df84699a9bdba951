// Kernels and their launches.

#include "tests/level_zero/driver/images.h"
#include "tests/level_zero/driver/modules.h"

namespace calrun::ze_test {
namespace {

// Groups that wait for each other need a thread each, and only one thread is certain.
constexpr uint32_t kCooperativeGroups = 1;

// All that an append captures.
struct Launch {
  std::shared_ptr<Executable> executable;
  std::vector<Argument> arguments;
  // The images and samplers among the arguments.
  std::map<uint32_t, std::shared_ptr<Object>> objects;
  Triple group_size = {1, 1, 1};
  Triple offset{};
  ze_kernel_indirect_access_flags_t indirect = 0;

  void run(const Context& context, const ze_group_count_t& count) const {
    std::vector<Use> uses;
    add_indirect_uses(uses, context, indirect);
    const Window window(uses);
    const Unlocked unlocked;
    executable->run(arguments, {count.groupCountX, count.groupCountY, count.groupCountZ}, group_size, offset);
  }
};

struct Kernel : ObjectWith<ze_kernel_handle_t> {
  std::shared_ptr<Module> module;
  std::shared_ptr<Unit> unit;
  const Signature* signature = nullptr;
  Launch launch;
  std::set<uint32_t> arguments_set;
  std::map<uint32_t, Use> pointers;
};

template <typename T>
std::string bytes_of(T value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

template <typename T>
T value_of(const std::string& bytes) {
  T value{};
  memcpy(&value, bytes.data(), sizeof value);
  return value;
}

// Swaps the handle of an image or a sampler for OpenCL's.
template <typename T>
void bind_object(Kernel& kernel, uint32_t index, std::string& bytes) {
  const auto object = lookup<T>(value_of<typename T::Handle>(bytes));
  require(object->context == kernel.module->context);
  bytes = bytes_of(object->for_kernels());
  kernel.launch.objects[index] = object;
}

void bind_pointer(Kernel& kernel, uint32_t index, const void* pointer) {
  if (pointer) {
    kernel.pointers[index] = {require_allocation(*kernel.module->context, pointer, 0)};
  } else {
    kernel.pointers.erase(index);
  }
}

Launch capture(const List& list, ze_kernel_handle_t handle, Command& command) {
  const auto kernel = lookup<Kernel>(handle);
  require(list.ordinal == kComputeGroup, ZE_RESULT_ERROR_INVALID_COMMAND_LIST_TYPE);
  require(kernel->module->context == list.context && kernel->module->device->card == list.device->card);
  require(kernel->arguments_set.size() == kernel->signature->parameters.size());
  size_t local_memory = kernel->signature->local_memory;
  for (const Argument& argument : kernel->launch.arguments) {
    if (argument.parameter.kind == Parameter::kLocal) local_memory += argument.parameter.size;
  }
  require(local_memory <= kLocalMemory, ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY);
  for (const auto& [index, use] : kernel->pointers) {
    require(!use.allocation.expired());
    command.uses.push_back(use);
  }
  command.uses.insert(command.uses.end(), kernel->unit->variables.begin(), kernel->unit->variables.end());
  command.indirect |= kernel->launch.indirect;
  static const std::string hanging = setting("CAL_TEST_ZE_HANG");
  command.hangs = kernel->signature->name == hanging;
  return kernel->launch;
}

// Without a count, all of the kernels run.
void append_indirect(ze_command_list_handle_t handle, std::span<ze_kernel_handle_t> kernels, const uint32_t* count,
                     const ze_group_count_t* groups, const Dependencies& dependencies) {
  const auto list = lookup<List>(handle);
  Command command;
  std::vector<Launch> launches;
  for (ze_kernel_handle_t kernel : kernels) launches.push_back(capture(*list, kernel, command));
  const auto read_by_device = [&](const void* pointer, size_t size) {
    require_allocation(*list->context, pointer, size);
    add_use(command.uses, *list->context, pointer, size, false);
  };
  read_by_device(groups, kernels.size() * sizeof *groups);
  if (count) read_by_device(count, sizeof *count);
  command.work = [context = list->context, launches, count, groups] {
    const size_t total = count ? std::min<size_t>(*count, launches.size()) : launches.size();
    for (size_t i = 0; i < total; ++i) launches[i].run(*context, groups[i]);
  };
  list->append(std::move(command), dependencies);
}

}  // namespace

void zeKernelCreate(ze_module_handle_t module, const ze_kernel_desc_t* desc, ze_kernel_handle_t* out) {
  const auto kernel = std::make_shared<Kernel>();
  kernel->module = lookup<Module>(module);
  for (const auto& unit : kernel->module->units) {
    require(unit->linked, ZE_RESULT_ERROR_INVALID_MODULE_UNLINKED);
    for (const Signature& signature : unit->spirv.kernels) {
      if (signature.name != desc->pKernelName) continue;
      kernel->unit = unit;
      kernel->signature = &signature;
    }
  }
  require(kernel->signature, ZE_RESULT_ERROR_INVALID_KERNEL_NAME);
  kernel->launch.executable = std::make_shared<Executable>(kernel->unit->program, desc->pKernelName);
  kernel->launch.arguments.resize(kernel->signature->parameters.size());
  if (kernel->signature->required_group[0]) kernel->launch.group_size = kernel->signature->required_group;
  if (desc->flags & ZE_KERNEL_FLAG_FORCE_RESIDENCY) kernel->launch.indirect = ZE_KERNEL_INDIRECT_ACCESS_FLAG_DEVICE;
  ++kernel->module->kernels;
  *out = publish(kernel);
}

void zeKernelDestroy(ze_kernel_handle_t handle) {
  const auto kernel = lookup<Kernel>(handle);
  --kernel->module->kernels;
  destroy(*kernel);
}

void zeKernelSetArgumentValue(ze_kernel_handle_t handle, uint32_t index, size_t size, const void* value) {
  const auto kernel = lookup<Kernel>(handle);
  require(index < kernel->signature->parameters.size(), ZE_RESULT_ERROR_INVALID_KERNEL_ARGUMENT_INDEX);
  Argument argument{kernel->signature->parameters[index], ""};
  const Parameter::Kind kind = argument.parameter.kind;
  if (kind == Parameter::kLocal) {
    require(size && size <= kLocalMemory, ZE_RESULT_ERROR_INVALID_KERNEL_ARGUMENT_SIZE);
    argument.parameter.size = size;
  } else {
    require(size == argument.parameter.size || (kind == Parameter::kPointer && !value),
            ZE_RESULT_ERROR_INVALID_KERNEL_ARGUMENT_SIZE);
    argument.bytes.resize(argument.parameter.size);
    if (value) memcpy(argument.bytes.data(), value, size);
  }
  if (kind == Parameter::kPointer) bind_pointer(*kernel, index, value_of<void*>(argument.bytes));
  if (kind == Parameter::kImage) bind_object<Image>(*kernel, index, argument.bytes);
  if (kind == Parameter::kSampler) bind_object<Sampler>(*kernel, index, argument.bytes);
  kernel->launch.arguments[index] = std::move(argument);
  kernel->arguments_set.insert(index);
}

void zeKernelSetGroupSize(ze_kernel_handle_t handle, uint32_t x, uint32_t y, uint32_t z) {
  const auto kernel = lookup<Kernel>(handle);
  const Triple size = {x, y, z};
  const Triple& required = kernel->signature->required_group;
  require(x && y && z && x <= kLargestGroup / y / z && (!required[0] || size == required),
          ZE_RESULT_ERROR_INVALID_GROUP_SIZE_DIMENSION);
  kernel->launch.group_size = size;
}

void zeKernelSuggestGroupSize(ze_kernel_handle_t handle, uint32_t width, uint32_t height, uint32_t depth, uint32_t* x,
                              uint32_t* y, uint32_t* z) {
  const Triple required = lookup<Kernel>(handle)->signature->required_group;
  require(width && height && depth, ZE_RESULT_ERROR_INVALID_GLOBAL_WIDTH_DIMENSION);
  uint32_t room = kLargestGroup;
  const auto choose = [&](uint32_t length, uint32_t fixed) {
    if (fixed) return fixed;
    uint32_t size = room;
    while (length % size) --size;
    room /= size;
    return size;
  };
  *x = choose(width, required[0]);
  *y = choose(height, required[1]);
  *z = choose(depth, required[2]);
}

void zeKernelSuggestMaxCooperativeGroupCount(ze_kernel_handle_t handle, uint32_t* out) {
  lookup<Kernel>(handle);
  *out = kCooperativeGroups;
}

void zeKernelSetGlobalOffsetExp(ze_kernel_handle_t handle, uint32_t x, uint32_t y, uint32_t z) {
  lookup<Kernel>(handle)->launch.offset = {x, y, z};
}

void zeKernelSetIndirectAccess(ze_kernel_handle_t handle, ze_kernel_indirect_access_flags_t flags) {
  lookup<Kernel>(handle)->launch.indirect = flags;
}

void zeKernelGetIndirectAccess(ze_kernel_handle_t handle, ze_kernel_indirect_access_flags_t* out) {
  *out = lookup<Kernel>(handle)->launch.indirect;
}

// Only a preference.
void zeKernelSetCacheConfig(ze_kernel_handle_t handle, ze_cache_config_flags_t) { lookup<Kernel>(handle); }

// API 1.4 hands out the driver's string, and later versions fill the caller's.
void zeKernelGetSourceAttributes(ze_kernel_handle_t handle, uint32_t* size, char** out) {
  const std::string& text = lookup<Kernel>(handle)->signature->attributes;
  size_t length = *size;
  char* buffer = out && length ? *out : nullptr;
  give_text(text, &length, buffer);
  if (out && !buffer) *out = const_cast<char*>(text.c_str());
  *size = length;
}

void zeKernelGetName(ze_kernel_handle_t handle, size_t* size, char* out) {
  give_text(lookup<Kernel>(handle)->signature->name, size, out);
}

void zeKernelGetProperties(ze_kernel_handle_t handle, ze_kernel_properties_t* out) {
  const auto kernel = lookup<Kernel>(handle);
  const Signature& signature = *kernel->signature;
  cleared(out).numKernelArgs = signature.parameters.size();
  std::tie(out->requiredGroupSizeX, out->requiredGroupSizeY, out->requiredGroupSizeZ) =
      std::tuple_cat(signature.required_group);
  out->requiredSubgroupSize = signature.required_subgroup;
  out->maxSubgroupSize = 1;
  out->maxNumSubgroups = kLargestGroup;
  out->localMemSize = signature.local_memory;
  const std::hash<std::string> hash;
  memcpy(out->uuid.kid, bytes_of(hash(signature.name)).data(), sizeof(size_t));
  memcpy(out->uuid.mid, bytes_of(hash(kernel->unit->spirv.code)).data(), sizeof(size_t));
  if (auto* link = chained<ze_kernel_preferred_group_size_properties_t>(
          out->pNext, ZE_STRUCTURE_TYPE_KERNEL_PREFERRED_GROUP_SIZE_PROPERTIES)) {
    link->preferredMultiple = 8;
  }
}

void zeCommandListAppendLaunchKernel(ze_command_list_handle_t handle, ze_kernel_handle_t kernel,
                                     const ze_group_count_t* groups, ze_event_handle_t signal, uint32_t wait_count,
                                     ze_event_handle_t* waits) {
  const auto list = lookup<List>(handle);
  Command command;
  command.work = [context = list->context, launch = capture(*list, kernel, command), count = *groups] {
    launch.run(*context, count);
  };
  list->append(std::move(command), {signal, wait_count, waits});
}

void zeCommandListAppendLaunchCooperativeKernel(ze_command_list_handle_t list, ze_kernel_handle_t kernel,
                                                const ze_group_count_t* groups, ze_event_handle_t signal,
                                                uint32_t wait_count, ze_event_handle_t* waits) {
  require(std::max({groups->groupCountX, groups->groupCountY, groups->groupCountZ}) <= kCooperativeGroups);
  ze_test::zeCommandListAppendLaunchKernel(list, kernel, groups, signal, wait_count, waits);
}

void zeCommandListAppendLaunchKernelIndirect(ze_command_list_handle_t list, ze_kernel_handle_t kernel,
                                             const ze_group_count_t* groups, ze_event_handle_t signal,
                                             uint32_t wait_count, ze_event_handle_t* waits) {
  append_indirect(list, {&kernel, 1}, nullptr, groups, {signal, wait_count, waits});
}

void zeCommandListAppendLaunchMultipleKernelsIndirect(ze_command_list_handle_t list, uint32_t kernel_count,
                                                      ze_kernel_handle_t* kernels, const uint32_t* count,
                                                      const ze_group_count_t* groups, ze_event_handle_t signal,
                                                      uint32_t wait_count, ze_event_handle_t* waits) {
  append_indirect(list, {kernels, kernel_count}, count, groups, {signal, wait_count, waits});
}

}  // namespace calrun::ze_test
