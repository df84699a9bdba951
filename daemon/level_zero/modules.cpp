// Modules and kernels. Code is never shared between clients, because it holds their variables.

#include "daemon/level_zero/marshallers.h"

namespace calrun::worker::level_zero {
namespace {

// One input of a module. It points into the request.
struct Part {
  explicit Part(Reader& in) : code(in.get_array<uint8_t>()), flags(in.get_string()), ids(in.get_array<uint32_t>()) {
    for (const uint64_t& value : std::span(in.get_array<uint64_t>(ids.size()), ids.size())) values.push_back(&value);
    constants = {static_cast<uint32_t>(ids.size()), ids.data(), values.data()};
  }
  Part(const Part&) = delete;
  Part& operator=(const Part&) = delete;

  const ze_module_constants_t* constants_or_null() const { return ids.empty() ? nullptr : &constants; }

  std::span<const uint8_t> code;
  const char* flags;
  std::span<const uint32_t> ids;
  std::vector<const void*> values;
  ze_module_constants_t constants{};
};

// The extension that makes one module of several inputs.
struct Program {
  void add(const Part& part) {
    sizes.push_back(part.code.size());
    codes.push_back(part.code.data());
    flags.push_back(part.flags != nullptr ? part.flags : "");
    constants.push_back(&part.constants);
    description = {ZE_STRUCTURE_TYPE_MODULE_PROGRAM_EXP_DESC,
                   nullptr,
                   static_cast<uint32_t>(sizes.size()),
                   sizes.data(),
                   codes.data(),
                   flags.data(),
                   constants.data()};
  }

  std::vector<size_t> sizes;
  std::vector<const uint8_t*> codes;
  std::vector<const char*> flags;
  std::vector<const ze_module_constants_t*> constants;
  ze_module_program_exp_desc_t description{};
};

template <IsHandle Handle>
Handle get_handle(Client& client, Reader& in) {
  auto handle = in.get<Handle>();
  require(handle != nullptr, ZE_RESULT_ERROR_INVALID_NULL_HANDLE);
  return for_driver(client, handle);
}

}  // namespace

int32_t handlers::CreateModule(Client& client, Request& request) {
  auto* context = get_handle<ze_context_handle_t>(client, request.in);
  auto* device = get_handle<ze_device_handle_t>(client, request.in);
  const auto format = request.in.get<ze_module_format_t>();
  const bool wants_log = request.in.get<uint8_t>() != 0;
  const bool may_print = request.in.get<uint8_t>() != 0;
  const Part first(request.in);
  std::deque<Part> parts;
  Program program;
  while (!request.in.empty()) program.add(parts.emplace_back(request.in));
  const ze_module_desc_t description{ZE_STRUCTURE_TYPE_MODULE_DESC,
                                     parts.empty() ? nullptr : &program.description,
                                     format,
                                     first.code.size(),
                                     first.code.data(),
                                     first.flags,
                                     first.constants_or_null()};
  ze_module_handle_t module = nullptr;
  ze_module_build_log_handle_t log = nullptr;
  const ze_result_t status = blocking(
      [&] { return driver().zeModuleCreate(context, device, &description, &module, wants_log ? &log : nullptr); });
  if (status != ZE_RESULT_SUCCESS) module = nullptr;
  if (Object* made = client.own(module, driver().zeModuleDestroy)) made->traits.may_print = may_print;
  client.own(log, driver().zeModuleBuildLogDestroy);
  put(request.out, module, log);
  return status;
}

// A kernel of any of them may call the others' code.
void before::zeModuleDynamicLink(Client& client, uint32_t count, ze_module_handle_t* modules) {
  CodeTraits traits;
  for (ze_module_handle_t module : std::span(modules, count)) traits.include(client.get(module).traits);
  for (ze_module_handle_t module : std::span(modules, count)) client.get(module).traits = traits;
}

int32_t handlers::GetKernelNames(Client& client, Request& request) {
  auto* module = get_handle<ze_module_handle_t>(client, request.in);
  for (const char* name : ask_all<const char*>(nullptr, driver().zeModuleGetKernelNames, module))
    request.out.put_string(name);
  return ZE_RESULT_SUCCESS;
}

ze_result_t custom::zeModuleGetGlobalPointer(Client& client, ze_module_handle_t module, const char* name, size_t* size,
                                             void** start) {
  check(driver().zeModuleGetGlobalPointer(for_driver(client, module), name, &given(size), &given(start)));
  client.objects.add_range(std::make_shared<Range>(Range::kGlobal, number_of(*start), *size), key_of(module));
  return ZE_RESULT_SUCCESS;
}

int32_t handlers::CreateKernel(Client& client, Request& request) {
  auto* module = get_handle<ze_module_handle_t>(client, request.in);
  ChainedArray<ze_kernel_desc_t> given_description(request.in, 1);
  auto& description = given<ze_kernel_desc_t>(given_description);
  description.pKernelName = &given(request.in.get_string());
  auto* kernel = ask<ze_kernel_handle_t>(driver().zeKernelCreate, module, &description);
  const CodeTraits traits = request.in.get<uint8_t>() != 0 ? CodeTraits() : client.get(module).traits;
  client.own(kernel, driver().zeKernelDestroy)->traits = traits;
  if (traits.may_print) client.tenant.worker.output_router.enrol(client.link);
  put(request.out, kernel);
  return ZE_RESULT_SUCCESS;
}

int32_t handlers::SetArgument(Client& client, Request& request) {
  auto* kernel = get_handle<ze_kernel_handle_t>(client, request.in);
  const auto index = request.in.get<uint32_t>();
  const auto size = request.in.get<size_t>();
  const auto* value = request.in.get_array<std::byte>(size);
  check(driver().zeKernelSetArgumentValue(kernel, index, size, value));
  uint64_t address = 0;
  if (value != nullptr && size == sizeof address) std::memcpy(&address, value, size);
  const Range* range = address != 0 ? client.objects.range_at(address) : nullptr;
  Object& known = client.get(kernel);
  if (range != nullptr && range->is_movable) {
    if (!known.state) known.state = std::make_shared<MovableArguments>();
    known.as<MovableArguments>()[index] = address;
  } else if (known.state) {
    known.as<MovableArguments>().erase(index);
  }
  return ZE_RESULT_SUCCESS;
}

int32_t handlers::GetSourceAttributes(Client& client, Request& request) {
  auto* kernel = get_handle<ze_kernel_handle_t>(client, request.in);
  uint32_t size = 0;
  check(driver().zeKernelGetSourceAttributes(kernel, &size, nullptr));
  // Drivers either fill the room or point to text of their own.
  std::string room(size, '\0');
  char* attributes = room.data();
  if (size != 0) check(driver().zeKernelGetSourceAttributes(kernel, &size, &attributes));
  request.out.put_array(attributes, size);
  return ZE_RESULT_SUCCESS;
}

}  // namespace calrun::worker::level_zero
