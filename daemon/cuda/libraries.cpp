#include "daemon/cuda/libraries.h"

#include "daemon/cuda/translation.h"
#include "generated/cuda/handlers.h"

namespace calrun::worker::cuda {
namespace {

// The object table's state for a library, and for a copy.
struct Instances {
  struct Setting {
    CUkernel kernel;
    std::function<CUresult(CUkernel)> apply;
  };

  // Null for a copy.
  Reload reload;
  // The id of the context that has the library itself.
  std::map<const Device*, uint64_t> first_users = {};
  std::map<uint64_t, std::weak_ptr<Instances>> copies = {};
  // By kernel, device and attribute.
  std::map<std::tuple<CUkernel, CUdevice, int>, Setting> settings = {};

  CUlibrary handle = nullptr;
  // Of a copy: its kernels, by the library's.
  std::map<CUkernel, CUkernel> kernels = {};
};

Object::Release unloading(Client& client, CUlibrary library) {
  return [&client, library] {
    client.driver_state.release_later(nullptr, [library] { driver().cuLibraryUnload(library); });
    return CUDA_SUCCESS;
  };
}

// Null for a kernel that a query of a graph has lent.
Instances* library_of(const Object& kernel) {
  return kernel.parent && kernel.parent->key.kind == kKindOf<CUlibrary>
             ? static_cast<Instances*>(kernel.parent->state.get())
             : nullptr;
}

Instances& instance_in(Client& client, Instances& library, const Context& context) {
  if (!library.reload || library.first_users.try_emplace(&context.device, context.id).first->second == context.id)
    return library;
  if (const auto known = library.copies[context.id].lock()) return *known;
  const auto copy = std::make_shared<Instances>();
  copy->handle = Request::current->is_posted() ? library.reload() : blocking(library.reload);
  const CodeTraits traits = client.objects.get(key_of<CUlibrary>(library.handle)).traits;
  client.objects.own(key_of<CUlibrary>(copy->handle), unloading(client, copy->handle), copy, key_of_context(context))
      .traits = traits;
  // Another thread's may have come first.
  if (library.copies[context.id].expired()) library.copies[context.id] = copy;
  std::erase_if(library.copies, [](const auto& each) { return each.second.expired(); });
  return *library.copies[context.id].lock();
}

CUresult set_for_all(Client& client, CUkernel kernel, CUdevice device, int attribute,
                     const std::function<CUresult(CUkernel)>& apply) {
  check(apply(for_driver<CUkernel>(client, kernel)));
  Instances* library = library_of(client.objects.get(key_of<CUkernel>(kernel)));
  if (library == nullptr) return CUDA_SUCCESS;
  library->settings[{kernel, device, attribute}] = {kernel, apply};
  for (const auto& [context, held] : library->copies) {
    if (const auto copy = held.lock(); copy && copy->kernels.contains(kernel)) check(apply(copy->kernels[kernel]));
  }
  return CUDA_SUCCESS;
}

}  // namespace

void own_library(Client& client, CUlibrary library, CodeTraits traits, Reload reload) {
  const auto instances = std::make_shared<Instances>(Instances{.reload = std::move(reload), .handle = library});
  const auto release = [&client, instances] {
    for (const auto& [context, held] : std::exchange(instances->copies, {})) {
      if (const auto copy = held.lock()) client.objects.erase(key_of<CUlibrary>(copy->handle));
    }
    return unloading(client, instances->handle)();
  };
  client.objects.own(key_of<CUlibrary>(library), release, instances).traits = traits;
}

CUlibrary in_context(Client& client, CUlibrary library_untrusted, const Context& context) {
  const Object& library = client.objects.get(key_of<CUlibrary>(library_untrusted));
  return library.state ? instance_in(client, library.as<Instances>(), context).handle : library_untrusted;
}

CUfunction in_context(Client& client, CUfunction function_untrusted, const Context& context) {
  const Object& known = client.objects.get(key_of_function(client, function_untrusted));
  Instances* library = known.key.kind == kKindOf<CUkernel> ? library_of(known) : nullptr;
  if (library == nullptr) return function_untrusted;
  Instances& instance = instance_in(client, *library, context);
  if (&instance == library) return function_untrusted;
  auto* kernel = reinterpret_cast<CUkernel>(function_untrusted);
  if (!instance.kernels.contains(kernel)) {
    CUkernel twin = ask(driver().cuLibraryGetKernel, instance.handle, ask(driver().cuKernelGetName, kernel));
    for (const auto& [key, setting] : library->settings) {
      if (setting.kernel == kernel) check(setting.apply(twin));
    }
    client.objects.borrow(key_of<CUkernel>(twin), key_of<CUlibrary>(instance.handle));
    instance.kernels[kernel] = twin;
  }
  return reinterpret_cast<CUfunction>(instance.kernels[kernel]);
}

CUkernel as_client_knows(Client& client, CUkernel kernel) {
  const Object* known = client.objects.find(key_of<CUkernel>(kernel));
  const Instances* instance = known != nullptr ? library_of(*known) : nullptr;
  if (instance == nullptr) return kernel;
  const auto found = std::ranges::find_if(instance->kernels, [&](const auto& each) { return each.second == kernel; });
  return found != instance->kernels.end() ? found->first : kernel;
}

CUresult custom::cuLibraryGetModule(Client& client, CUmodule* module, CUlibrary library) {
  if (library != nullptr) library = in_context(client, library, client.context());
  check(blocking([&] { return driver().cuLibraryGetModule(module, library); }));
  client.objects.borrow(key_of<CUmodule>(*module), key_of<CUlibrary>(library));
  return CUDA_SUCCESS;
}

CUresult custom::cuKernelGetFunction(Client& client, CUfunction* function, CUkernel kernel) {
  if (for_driver<CUkernel>(client, kernel) != nullptr)
    kernel = reinterpret_cast<CUkernel>(in_context(client, reinterpret_cast<CUfunction>(kernel), client.context()));
  check(blocking([&] { return driver().cuKernelGetFunction(function, kernel); }));
  client.objects.borrow(key_of<CUfunction>(*function), key_of<CUkernel>(kernel));
  return CUDA_SUCCESS;
}

CUresult custom::cuKernelSetAttribute(Client& client, CUfunction_attribute attribute, int value, CUkernel kernel,
                                      CUdevice device) {
  to_driver<Ordinal>(client, device);
  return set_for_all(client, kernel, device, attribute,
                     [=](CUkernel each) { return driver().cuKernelSetAttribute(attribute, value, each, device); });
}

CUresult custom::cuKernelSetCacheConfig(Client& client, CUkernel kernel, CUfunc_cache config, CUdevice device) {
  to_driver<Ordinal>(client, device);
  return set_for_all(client, kernel, device, -1,
                     [=](CUkernel each) { return driver().cuKernelSetCacheConfig(each, config, device); });
}

}  // namespace calrun::worker::cuda
