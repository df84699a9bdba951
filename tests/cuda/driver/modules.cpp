#include "tests/cuda/driver/modules.h"

namespace calrun::test_driver {
namespace {

bool loads_eagerly() { return setting("CUDA_MODULE_LOADING") == "EAGER"; }

Code read_program(const void* image, Jit jit) {
  Code code = read_image(image, jit);
  const std::string missing = first_unresolved(code);
  if (!missing.empty())
    jit.refuse(CUDA_ERROR_INVALID_PTX, "ptxas fatal   : Unresolved extern function '" + missing + "'");
  return code;
}

std::optional<Variable> variable_to_load(const std::string& name, const Variable& declared) {
  if (accepts_foreign_code()) return declared.size > 0 ? std::optional(declared) : std::nullopt;
  const TwinVariable* twin = find_twin_variable(name, declared);
  if (!twin) return std::nullopt;
  return Variable{twin->size, twin->managed, {static_cast<const char*>(twin->initial_value), twin->size}};
}

// Adds those that are not there yet.
void add_variables(Variables& variables, const Code& code, Context* context) {
  for (const auto& [name, declared] : code.variables) {
    const std::optional<Variable> variable = variable_to_load(name, declared);
    if (!variable || variables.contains(name) || (!context && !variable->managed)) continue;
    const auto kind = variable->managed ? Region::Kind::kManaged : Region::Kind::kModuleOrArray;
    const auto region = new_region(kind, variable->size, context ? context->device : device_at(0));
    memset(region->backing.get(), 0, variable->size);
    memcpy(region->backing.get(), variable->initial_value.data(), variable->initial_value.size());
    publish_region(region, context, Counted::kNo);
    variables.emplace(name, region);
  }
}

std::shared_ptr<Module> new_module(const Code& code, Context& context, Library* library) {
  auto module = std::make_shared<Module>();
  module->code = code;
  module->from_library = library != nullptr;
  if (library) module->variables = library->managed_variables;
  add_variables(module->variables, code, &context);
  for (const auto& [name, parameters] : code.kernels) {
    const auto function = module->functions[name] = std::make_shared<Function>();
    function->name = name;
    function->module = module.get();
    function->loaded = loads_eagerly();
    if (library) function->kernel = library->kernels[name];
    publish(function, &context, Counted::kNo);
  }
  publish(module, &context, library ? Counted::kNo : Counted::kYes);
  return module;
}

template <typename T>
T& named(const std::map<std::string, std::shared_ptr<T>>& objects, const char* name) {
  require(name);
  const auto found = objects.find(name);
  require(found != objects.end(), CUDA_ERROR_NOT_FOUND);
  return *found->second;
}

template <typename T>
void enumerate(const std::map<std::string, std::shared_ptr<T>>& objects, typename T::Handle* handles, unsigned room) {
  require(handles);
  for (const auto& [name, object] : objects) {
    if (room-- == 0) return;
    *handles++ = object->handle();
  }
}

void describe_variable(const Variables& variables, const char* name, CUdeviceptr* address, size_t* size) {
  require(address || size);
  set_optional(address, named(variables, name).base);
  set_optional(size, named(variables, name).size);
}

CUfunction loaded_handle(Function& function) {
  function.loaded = true;
  return function.handle();
}

}  // namespace

void Module::retire() {
  for (const auto& [name, function] : functions) destroy(*function);
  for (const auto& [name, region] : variables) {
    if (region->owner) destroy(*region);
  }
}

void Library::retire() {
  for (const auto& [context, module] : modules) destroy(*module);
  for (const auto& [name, kernel] : kernels) destroy(*kernel);
  for (const auto& [name, region] : managed_variables) destroy(*region);
}

Module& Library::module_in(Context& context) {
  std::erase_if(modules, [](const auto& entry) { return !entry.second->live; });
  if (!modules.contains(&context)) modules.emplace(&context, new_module(code, context, this));
  return *modules[&context];
}

std::shared_ptr<Function> function_or_kernel(CUfunction handle, Context* context) {
  const auto kernel = try_lookup<Kernel>(reinterpret_cast<CUkernel>(handle));
  if (!kernel) return lookup<Function>(handle);
  return kernel->library->module_in(context ? *context : current_context()).functions[kernel->name];
}

void cuModuleGetLoadingMode(CUmoduleLoadingMode* mode) {
  required(mode) = loads_eagerly() ? CU_MODULE_EAGER_LOADING : CU_MODULE_LAZY_LOADING;
}

void cuModuleLoadDataEx(CUmodule* handle, const void* image, unsigned count, CUjit_option* options, void** values) {
  Context& context = current_context();
  require(handle);
  *handle = new_module(read_program(image, Jit(count, options, values)), context, nullptr)->handle();
}

void cuModuleLoadData(CUmodule* module, const void* image) {
  test_driver::cuModuleLoadDataEx(module, image, 0, nullptr, nullptr);
}

void cuModuleLoadFatBinary(CUmodule* module, const void* image) { test_driver::cuModuleLoadData(module, image); }

void cuModuleLoad(CUmodule* module, const char* path) {
  current_context();
  test_driver::cuModuleLoadData(module, read_file(path).c_str());
}

void cuModuleUnload(CUmodule handle) {
  current_context();
  const auto module = lookup<Module>(handle);
  require(!module->from_library, CUDA_ERROR_NOT_PERMITTED);
  begin_unsafe_call();
  module->owner->synchronize();
  destroy(*module);
}

void cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
  required(function) = loaded_handle(named(lookup<Module>(module)->functions, name));
}

void cuModuleGetFunctionCount(unsigned* count, CUmodule module) {
  required(count) = lookup<Module>(module)->functions.size();
}

void cuModuleEnumerateFunctions(CUfunction* functions, unsigned room, CUmodule module) {
  enumerate(lookup<Module>(module)->functions, functions, room);
}

void cuModuleGetGlobal_v2(CUdeviceptr* address, size_t* size, CUmodule module, const char* name) {
  current_context();
  describe_variable(lookup<Module>(module)->variables, name, address, size);
}

void cuLibraryLoadData(CUlibrary* handle, const void* image, CUjit_option* jit_options, void** jit_values,
                       unsigned jit_count, CUlibraryOption* options, void** values, unsigned count) {
  require(handle && (count == 0 || (options && values)));
  for (const CUlibraryOption option : std::span(options, count)) require_flags(option, CU_LIBRARY_BINARY_IS_PRESERVED);
  const auto library = std::make_shared<Library>();
  library->code = read_program(image, Jit(jit_count, jit_options, jit_values));
  add_variables(library->managed_variables, library->code, nullptr);
  for (const auto& [name, parameters] : library->code.kernels) {
    const auto kernel = library->kernels[name] = std::make_shared<Kernel>();
    kernel->name = name;
    kernel->library = library.get();
    publish(kernel, nullptr, Counted::kNo);
  }
  publish(library, nullptr, Counted::kYes);
  *handle = library->handle();
}

void cuLibraryLoadFromFile(CUlibrary* library, const char* path, CUjit_option* jit_options, void** jit_values,
                           unsigned jit_count, CUlibraryOption* options, void** values, unsigned count) {
  test_driver::cuLibraryLoadData(library, read_file(path).c_str(), jit_options, jit_values, jit_count, options, values,
                                 count);
}

void cuLibraryUnload(CUlibrary handle) {
  const auto library = lookup<Library>(handle);
  for (const auto& [context, module] : std::map(library->modules)) {
    if (module->live) await(context->tails());
  }
  destroy(*library);
}

void cuLibraryGetKernel(CUkernel* kernel, CUlibrary library, const char* name) {
  required(kernel) = named(lookup<Library>(library)->kernels, name).handle();
}

void cuLibraryGetKernelCount(unsigned* count, CUlibrary library) {
  required(count) = lookup<Library>(library)->kernels.size();
}

void cuLibraryEnumerateKernels(CUkernel* kernels, unsigned room, CUlibrary library) {
  enumerate(lookup<Library>(library)->kernels, kernels, room);
}

void cuLibraryGetModule(CUmodule* module, CUlibrary library) {
  required(module) = lookup<Library>(library)->module_in(current_context()).handle();
}

void cuLibraryGetGlobal(CUdeviceptr* address, size_t* size, CUlibrary library, const char* name) {
  describe_variable(lookup<Library>(library)->module_in(current_context()).variables, name, address, size);
}

void cuLibraryGetManaged(CUdeviceptr* address, size_t* size, CUlibrary library, const char* name) {
  describe_variable(lookup<Library>(library)->managed_variables, name, address, size);
}

void cuKernelGetFunction(CUfunction* function, CUkernel kernel) {
  lookup<Kernel>(kernel);
  required(function) = loaded_handle(*function_or_kernel(reinterpret_cast<CUfunction>(kernel)));
}

void cuKernelGetLibrary(CUlibrary* library, CUkernel kernel) {
  required(library) = lookup<Kernel>(kernel)->library->handle();
}

}  // namespace calrun::test_driver
