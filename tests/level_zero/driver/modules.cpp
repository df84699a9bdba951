// Modules, their variables, linking and build logs.

#include "tests/level_zero/driver/modules.h"

namespace calrun::ze_test {
namespace {

using Units = std::vector<std::shared_ptr<Unit>>;

// A native binary is this, and then the size and the specialised SPIR-V of each unit.
constexpr std::string_view kNativeMagic = "ze_test native 1";

struct BuildLog : ObjectWith<ze_module_build_log_handle_t> {
  std::string text;
};

void with_log(ze_module_build_log_handle_t* out, ze_result_t failure, const std::function<void()>& step) {
  const auto log = std::make_shared<BuildLog>();
  try {
    step();
  } catch (const BuildError& error) {
    log->text = error.what();
  }
  if (out) *out = publish(log);
  require(log->text.empty(), failure);
}

std::vector<Spirv> read_input(ze_module_format_t format, const uint8_t* data, size_t size,
                              const ze_module_constants_t* constants) {
  require(data, ZE_RESULT_ERROR_INVALID_NULL_POINTER);
  require(size, ZE_RESULT_ERROR_INVALID_SIZE);
  std::string_view input(reinterpret_cast<const char*>(data), size);
  if (format != ZE_MODULE_FORMAT_NATIVE) return {read_spirv(input, constants)};
  if (!input.starts_with(kNativeMagic)) throw BuildError("The input is not this driver's native binary.");
  std::vector<Spirv> units;
  input.remove_prefix(kNativeMagic.size());
  do {
    size_t length = 0;
    input.copy(reinterpret_cast<char*>(&length), sizeof length);
    if (!fits(sizeof length, length, input.size())) throw BuildError("The native binary is cut short.");
    units.push_back(read_spirv(input.substr(sizeof length, length), nullptr));
    input.remove_prefix(sizeof length + length);
  } while (!input.empty());
  return units;
}

void add_unit(Module& module, Spirv spirv) {
  Unit& unit = *module.units.emplace_back(std::make_shared<Unit>());
  unit.spirv = std::move(spirv);
  // The addresses become part of the code. If they are the same in each run, the caches of compiled code work.
  uintptr_t hint = (uintptr_t{0x2000} << 32) + (std::hash<std::string>()(unit.spirv.code) % 4096 << 32);
  for (const Variable& variable : unit.spirv.variables) {
    if (variable.imported) continue;
    const std::string& value = variable.initial_value;
    const auto storage =
        new_allocation(module.context, module.device, ZE_MEMORY_TYPE_DEVICE, Origin::kVariable,
                       std::max<size_t>(value.size(), 1), variable.alignment, reinterpret_cast<void*>(hint));
    hint += round_up(storage->size, kDevicePage) + kDevicePage;
    unit.storage[variable.id] = storage;
    const Window window({{storage}});
    memcpy(storage->base, value.data(), value.size());
  }
}

void release_variables(const Module& module) {
  for (const auto& unit : module.units) {
    for (const auto& [id, storage] : unit->storage) remove_allocation(*storage);
  }
}

std::shared_ptr<Allocation> find_variable(const Units& units, const std::string& name) {
  for (const auto& unit : units) {
    for (const Variable& variable : unit->spirv.variables) {
      if (!variable.imported && variable.name == name) return unit->storage.at(variable.id);
    }
  }
  return nullptr;
}

// Returns an import that none of the candidates exports, or nothing if the unit is now linked.
std::string link_unit(const std::shared_ptr<Unit>& unit, const Units& candidates) {
  if (unit->linked) return "";
  Units needed = {unit};
  for (size_t i = 0; i < needed.size(); ++i) {
    for (const std::string& name : needed[i]->spirv.imports) {
      const auto source =
          std::ranges::find_if(candidates, [&](const auto& other) { return other->spirv.exports.contains(name); });
      if (source == candidates.end()) return name;
      if (!std::ranges::count(needed, *source)) needed.push_back(*source);
    }
  }
  std::vector<std::string> code;
  std::vector<Use> variables;
  for (const auto& part : needed) {
    std::map<uint32_t, const void*> addresses;
    for (const Variable& variable : part->spirv.variables) {
      const auto storage = variable.imported ? find_variable(needed, variable.name) : part->storage.at(variable.id);
      if (!storage) continue;
      addresses[variable.id] = storage->base;
      variables.push_back({storage});
    }
    code.push_back(place_variables(part->spirv.code, addresses));
  }
  Shared<cl_program> program;
  if (!unit->spirv.kernels.empty()) {
    const Unlocked unlocked;
    program = build_program(code);
  }
  unit->program = program;
  unit->variables = variables;
  unit->linked = true;
  return "";
}

void build_module(Module& module, const ze_module_desc_t& desc) {
  const auto add = [&](const uint8_t* data, size_t size, const ze_module_constants_t* constants) {
    for (Spirv& spirv : read_input(desc.format, data, size, constants)) add_unit(module, std::move(spirv));
  };
  if (const auto* parts =
          chained<ze_module_program_exp_desc_t>(desc.pNext, ZE_STRUCTURE_TYPE_MODULE_PROGRAM_EXP_DESC)) {
    require(parts->count && parts->inputSizes && parts->pInputModules);
    for (uint32_t i = 0; i < parts->count; ++i) {
      add(parts->pInputModules[i], parts->inputSizes[i], parts->pConstants ? parts->pConstants[i] : nullptr);
    }
  } else {
    add(desc.pInputModule, desc.inputSize, desc.pConstants);
  }
  // Imports that remain are for zeModuleDynamicLink.
  for (const auto& unit : module.units) link_unit(unit, module.units);
}

}  // namespace

void zeModuleCreate(ze_context_handle_t context, ze_device_handle_t device, const ze_module_desc_t* desc,
                    ze_module_handle_t* out, ze_module_build_log_handle_t* log) {
  const auto module = std::make_shared<Module>();
  module->context = lookup<Context>(context);
  module->device = &module->context->device(device);
  const bool native = desc->format == ZE_MODULE_FORMAT_NATIVE;
  try {
    with_log(log, native ? ZE_RESULT_ERROR_INVALID_NATIVE_BINARY : ZE_RESULT_ERROR_MODULE_BUILD_FAILURE,
             [&] { build_module(*module, *desc); });
  } catch (...) {
    release_variables(*module);
    throw;
  }
  *out = publish(module);
}

void zeModuleDestroy(ze_module_handle_t handle) {
  const auto module = lookup<Module>(handle);
  require(module->kernels == 0, ZE_RESULT_ERROR_HANDLE_OBJECT_IN_USE);
  release_variables(*module);
  destroy(*module);
}

void zeModuleDynamicLink(uint32_t count, ze_module_handle_t* handles, ze_module_build_log_handle_t* log) {
  Units units;
  for (ze_module_handle_t handle : std::span(handles, count)) {
    const auto module = lookup<Module>(handle);
    require(module->context == lookup<Module>(handles[0])->context);
    units.insert(units.end(), module->units.begin(), module->units.end());
  }
  with_log(log, ZE_RESULT_ERROR_MODULE_LINK_FAILURE, [&] {
    for (const auto& unit : units) {
      if (const std::string name = link_unit(unit, units); !name.empty())
        throw BuildError("No module exports " + name + ".");
    }
  });
}

void zeModuleBuildLogDestroy(ze_module_build_log_handle_t handle) { destroy(*lookup<BuildLog>(handle)); }

void zeModuleBuildLogGetString(ze_module_build_log_handle_t handle, size_t* size, char* out) {
  give_text(lookup<BuildLog>(handle)->text, size, out);
}

void zeModuleGetNativeBinary(ze_module_handle_t handle, size_t* size, uint8_t* out) {
  const auto module = lookup<Module>(handle);
  std::string binary(kNativeMagic);
  for (const auto& unit : module->units) {
    const size_t length = unit->spirv.code.size();
    binary.append(reinterpret_cast<const char*>(&length), sizeof length).append(unit->spirv.code);
  }
  give_bytes(binary.data(), binary.size(), size, out);
}

void zeModuleGetGlobalPointer(ze_module_handle_t handle, const char* name, size_t* size, void** out) {
  const auto storage = find_variable(lookup<Module>(handle)->units, name);
  require(storage != nullptr, ZE_RESULT_ERROR_INVALID_GLOBAL_NAME);
  if (size) *size = storage->size;
  if (out) *out = storage->base;
}

void zeModuleGetKernelNames(ze_module_handle_t handle, uint32_t* count, const char** out) {
  const auto module = lookup<Module>(handle);
  std::vector<const char*> names;
  for (const auto& unit : module->units) {
    for (const Signature& kernel : unit->spirv.kernels) names.push_back(kernel.name.c_str());
  }
  std::copy_n(names.begin(), wanted(count, out, names.size()), out);
}

void zeModuleGetProperties(ze_module_handle_t handle, ze_module_properties_t* out) {
  const auto module = lookup<Module>(handle);
  out->flags = 0;
  for (const auto& unit : module->units) {
    for (const std::string& name : unit->spirv.imports) {
      const auto exports = [&](const auto& other) { return other->spirv.exports.contains(name); };
      if (std::ranges::none_of(module->units, exports)) out->flags = ZE_MODULE_PROPERTY_FLAG_IMPORTS;
    }
  }
}

}  // namespace calrun::ze_test
