// Modules, libraries and the linker. Code is never shared between clients, because it holds their variables.

#include "daemon/cuda/jit_options.h"
#include "daemon/cuda/libraries.h"
#include "daemon/cuda/marshallers.h"
#include "protocol/cuda/image.h"

namespace calrun::worker::cuda {
namespace {

// A client's code, checked so that the driver reads nothing beyond it.
class Image {
 public:
  Image(const Client& client, Reader& in)
      : wrapper_{.version = in.get<uint32_t>(), .fatbin = nullptr, .parts = nullptr} {
    std::set<int> architectures;
    for (const Device* device : client.devices) architectures.insert(device->architecture);
    while (!in.empty()) {
      const Bytes part = in.get_array();
      require(!part.empty() && image_size(part.data(), part.size()), CUDA_ERROR_INVALID_IMAGE);
      // The driver would follow its pointers.
      require(part.size() < 4 || std::memcmp(part.data(), &FatbinWrapper::kMagic, 4) != 0, CUDA_ERROR_INVALID_IMAGE);
      if (parts_.empty()) traits = traits_of(part, architectures);
      parts_.push_back(part.data());
    }
    if (parts_.empty()) throw ProtocolError("an image is missing");
    parts_.push_back(nullptr);
    wrapper_.fatbin = parts_.front();
    if (wrapper_.version == 2) wrapper_.parts = &parts_[1];
  }

  const void* get() const { return wrapper_.version != 0 ? &wrapper_ : wrapper_.fatbin; }

  CodeTraits traits;

 private:
  FatbinWrapper wrapper_;
  std::vector<const void*> parts_;
};

void own_module(Client& client, CUmodule module, CodeTraits traits) {
  const auto release = [&client, module, real = client.context().real] {
    client.driver_state.release_later(real, [module] { driver().cuModuleUnload(module); });
    return CUDA_SUCCESS;
  };
  client.objects.own(key_of<CUmodule>(module), release, nullptr, key_of_context(client.context())).traits = traits;
}

// Without the option that says the binary is preserved, the driver keeps a copy.
CUresult load_code(CUlibrary* library, const Image& image, JitOptions& jit) {
  return driver().cuLibraryLoadData(library, image.get(), jit.options(), jit.values(), jit.count(), nullptr, nullptr,
                                    0);
}

template <class Handle>
CUresult get_global(Client& client, CUresult (*get)(CUdeviceptr*, size_t*, Handle, const char*), CUdeviceptr* start,
                    size_t* size, Handle code, const char* name) {
  require(start != nullptr || size != nullptr);
  to_driver<Handle>(client, code);
  CUdeviceptr found = 0;
  size_t found_size = 0;
  check(blocking([&] { return get(&found, &found_size, code, name); }));
  unsigned is_managed = 0;
  driver().cuPointerGetAttribute(&is_managed, CU_POINTER_ATTRIBUTE_IS_MANAGED, found);
  if (is_managed != 0) refuse("the host's use of a __managed__ variable");
  // A library's module has its variables for as long as the library does.
  const Object& owner = client.objects.get(key_of<Handle>(code));
  client.add_range(std::make_shared<Range>(Range::kGlobal, found, found_size),
                   owner.release || !owner.parent ? owner.key : owner.parent->key);
  set_if_given(start, found);
  set_if_given(size, found_size);
  return CUDA_SUCCESS;
}

Object& link_entry(Client& client, CUlinkState link) { return client.objects.get(key_of<CUlinkState>(link)); }

}  // namespace

int32_t handlers::Load(Client& client, Request& request) {
  BlockingCalls::require_own_thread();
  const bool is_library = request.in.get<uint8_t>() != 0;
  const auto reload = [&client, arguments = request.keep_arguments(), size = request.in.rest().size()] {
    Reader in(Bytes(*arguments).last(size));
    JitOptions options(in);
    CUlibrary copy = nullptr;
    check(load_code(&copy, Image(client, in), options));
    return copy;
  };
  JitOptions jit(request.in);
  const Image image(client, request.in);
  CUlibrary library = nullptr;
  CUmodule module = nullptr;
  const auto load = [&] {
    return is_library ? load_code(&library, image, jit)
                      : driver().cuModuleLoadDataEx(&module, image.get(), jit.count(), jit.options(), jit.values());
  };
  const CUresult status = client.with_all_memory([&] { return blocking(load); });
  if (status == CUDA_SUCCESS) {
    is_library ? own_library(client, library, image.traits, reload) : own_module(client, module, image.traits);
    if (image.traits.may_print) client.tenant.worker.output_router.enrol(client.link);
  }
  jit.report(request.out);
  put(request.out, is_library ? number_of(library) : number_of(module));
  return status;
}

CUresult custom::cuModuleGetGlobal_v2(Client& client, CUdeviceptr* start, size_t* size, CUmodule module,
                                      const char* name) {
  return get_global(client, driver().cuModuleGetGlobal_v2, start, size, module, name);
}

CUresult custom::cuLibraryGetGlobal(Client& client, CUdeviceptr* start, size_t* size, CUlibrary library,
                                    const char* name) {
  if (library != nullptr) library = in_context(client, library, client.context());
  return get_global(client, driver().cuLibraryGetGlobal, start, size, library, name);
}

int32_t handlers::GetName(Client& client, Request& request) {
  const ObjectKey key = key_of_function(client, request.in.get<CUfunction>());
  client.objects.get(key);
  request.out.put_string(key.kind == kKindOf<CUkernel>
                             ? ask(driver().cuKernelGetName, reinterpret_cast<CUkernel>(key.value))
                             : ask(driver().cuFuncGetName, reinterpret_cast<CUfunction>(key.value)));
  return CUDA_SUCCESS;
}

int32_t handlers::LinkCreate(Client& client, Request& request) {
  const Context& context = client.context();
  // The driver writes to a link's options for as long as it lives.
  const auto jit = std::make_shared<JitOptions>(request.in);
  CUlinkState link = nullptr;
  check(driver().cuLinkCreate_v2(jit->count(), jit->options(), jit->values(), &link));
  client.objects.own(
      key_of<CUlinkState>(link), [link] { return driver().cuLinkDestroy(link); }, jit, key_of_context(context));
  put(request.out, link);
  return CUDA_SUCCESS;
}

int32_t handlers::LinkAdd(Client& client, Request& request) {
  auto* link = request.in.get<CUlinkState>();
  const auto& of_link = link_entry(client, link).as<JitOptions>();
  const auto type = request.in.get<CUjitInputType>();
  const Bytes given = request.in.get_array();
  const char* name = request.in.get_string();
  JitOptions jit(request.in);
  // The driver may take PTX up to its NUL, whatever the size.
  std::vector<std::byte> data(given.begin(), given.end());
  data.emplace_back();
  require(image_size(data.data(), data.size()).has_value(), CUDA_ERROR_INVALID_IMAGE);
  const CUresult status = blocking([&] {
    return driver().cuLinkAddData_v2(link, type, data.data(), given.size(), name, jit.count(), jit.options(),
                                     jit.values());
  });
  jit.report(request.out);
  of_link.report(request.out);
  return status;
}

int32_t handlers::LinkComplete(Client& client, Request& request) {
  auto* link = request.in.get<CUlinkState>();
  const auto& jit = link_entry(client, link).as<JitOptions>();
  void* cubin = nullptr;
  size_t size = 0;
  const CUresult status = blocking([&] { return driver().cuLinkComplete(link, &cubin, &size); });
  jit.report(request.out);
  request.out.put_array(static_cast<const std::byte*>(cubin), status == CUDA_SUCCESS ? size : 0);
  return status;
}

}  // namespace calrun::worker::cuda
