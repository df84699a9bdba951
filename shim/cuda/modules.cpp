// Modules, libraries and the linker. Files are read here, so the application's directory and rights apply.

#include <fstream>
#include <set>

#include "protocol/cuda/image.h"
#include "shim/core/per_process.h"
#include "shim/cuda/launches.h"
#include "shim/cuda/marshallers.h"

namespace calrun::shim::cuda {
namespace {

// The application's options for the compiler, which writes some of their values.
class Jit {
 public:
  Jit() = default;
  Jit(unsigned count, const CUjit_option* options, void** values) : values_(values) {
    require(count == 0 || (options != nullptr && values != nullptr));
    for (unsigned i = 0; i < count; ++i) {
      sent_.push_back({});
      sent_.back().option = options[i];
      sent_.back().value = number_of(values[i]);
    }
  }

  const std::vector<JitOption>& options() const { return sent_; }

  void take_results(Reader& reply) const {
    for (size_t i = 0; i < sent_.size() && !reply.empty(); ++i) {
      const auto [option, value] = sent_[i];
      if (is_log_buffer(option) && value != 0) {
        const Bytes log = reply.get_array();
        std::copy(log.begin(), log.end(), reinterpret_cast<std::byte*>(value));
      } else if (const auto result = reply.get<uint64_t>(); result != value) {
        values_[i] = reinterpret_cast<void*>(result);
      }
    }
  }

 private:
  std::vector<JitOption> sent_;
  void** values_ = nullptr;
};

struct Link {
  Jit jit;
  std::vector<std::byte> cubin;
};

// What the application has pointers into.
struct KeptForApplication {
  Link& link(CUlinkState handle) {
    const std::lock_guard lock(mutex);
    const auto found = links.find(handle);
    require(found != links.end(), CUDA_ERROR_INVALID_HANDLE);
    return found->second;
  }

  std::mutex mutex;
  std::map<CUlinkState, Link> links;
  std::set<std::string> names;
};

std::string contents_of(const char* path) {
  require(path != nullptr);
  std::ifstream file(path, std::ios::binary);
  std::string content;
  std::array<char, 65536> block{};
  while (file.read(block.data(), block.size()) || file.gcount() != 0) content.append(block.data(), file.gcount());
  require(file.eof(), CUDA_ERROR_FILE_NOT_FOUND);
  return content;
}

void put_image(Writer& writer, const void* image) {
  writer.put_array(static_cast<const std::byte*>(image), image_size(image).value_or(0));
}

void put_images(Writer& writer, const void* image) {
  require(image != nullptr);
  if (strnlen(static_cast<const char*>(image), 4) < 4 || std::memcmp(image, &FatbinWrapper::kMagic, 4) != 0) {
    writer.put(uint32_t{0});
    return put_image(writer, image);
  }
  const auto& wrapper = *static_cast<const FatbinWrapper*>(image);
  require(wrapper.fatbin != nullptr, CUDA_ERROR_INVALID_IMAGE);
  writer.put(wrapper.version);
  put_image(writer, wrapper.fatbin);
  for (const auto* part = wrapper.version == 2 ? wrapper.parts : nullptr; part != nullptr && *part != nullptr; ++part)
    put_image(writer, *part);
}

// From `image`, or else from the file.
template <class Handle>
CUresult load(Handle* handle, const Jit& jit, const void* image, const char* path = nullptr) {
  Client& client = Client::get();
  require(handle != nullptr);
  Command command(Op::kLoad, static_cast<uint8_t>(std::is_same_v<Handle, CUlibrary>), jit.options());
  if (path == nullptr) {
    put_images(command, image);
  } else {
    put(command, uint32_t{0}, contents_of(path) + '\0');
  }
  Reply reply = client.exchange(command);
  jit.take_results(reply.payload);
  if (reply.status == CUDA_SUCCESS) *handle = reply.payload.get<Handle>();
  return static_cast<CUresult>(reply.status);
}

// The worker's copy of the code makes it needless to preserve the application's.
void accept_library_options(const CUlibraryOption* options, void** values, unsigned count) {
  require(count == 0 || (options != nullptr && values != nullptr));
  for (unsigned i = 0; i < count; ++i) {
    require(options[i] < CU_LIBRARY_NUM_OPTIONS);
    if (options[i] != CU_LIBRARY_HOST_UNIVERSAL_FUNCTION_AND_DATA_TABLE || values[i] == nullptr) continue;
    const auto& tables = *static_cast<const CUlibraryHostUniversalFunctionAndDataTable*>(values[i]);
    if (tables.functionWindowSize != 0 || tables.dataWindowSize != 0)
      refuse("a library with unified functions or data");
  }
}

template <class Handle>
CUresult unload(Handle handle) {
  await_idle();
  destroy(handle);
  forget_functions();
  return CUDA_SUCCESS;
}

CUresult get_name(const char** name, const void* function) {
  require(name != nullptr);
  Reply reply = Client::get().call(Op::kGetName, function);
  auto& kept = per_process<KeptForApplication>();
  const std::lock_guard lock(kept.mutex);
  *name = kept.names.emplace(reply.payload.get_string()).first->c_str();
  return CUDA_SUCCESS;
}

}  // namespace

CUresult manual::cuModuleLoad(CUmodule* module, const char* path) { return load(module, {}, nullptr, path); }

CUresult manual::cuModuleLoadData(CUmodule* module, const void* image) { return load(module, {}, image); }

CUresult manual::cuModuleLoadFatBinary(CUmodule* module, const void* image) { return load(module, {}, image); }

CUresult manual::cuModuleLoadDataEx(CUmodule* module, const void* image, unsigned count, CUjit_option* options,
                                    void** values) {
  return load(module, {count, options, values}, image);
}

CUresult manual::cuLibraryLoadData(CUlibrary* library, const void* image, CUjit_option* options, void** values,
                                   unsigned count, CUlibraryOption* library_options, void** library_values,
                                   unsigned library_count) {
  accept_library_options(library_options, library_values, library_count);
  return load(library, {count, options, values}, image);
}

CUresult manual::cuLibraryLoadFromFile(CUlibrary* library, const char* path, CUjit_option* options, void** values,
                                       unsigned count, CUlibraryOption* library_options, void** library_values,
                                       unsigned library_count) {
  accept_library_options(library_options, library_values, library_count);
  return load(library, {count, options, values}, nullptr, path);
}

CUresult manual::cuModuleUnload(CUmodule module) { return unload(module); }

CUresult manual::cuLibraryUnload(CUlibrary library) { return unload(library); }

CUresult manual::cuFuncGetName(const char** name, CUfunction function) { return get_name(name, function); }

CUresult manual::cuKernelGetName(const char** name, CUkernel kernel) { return get_name(name, kernel); }

CUresult manual::cuLinkCreate_v2(unsigned count, CUjit_option* options, void** values, CUlinkState* link) {
  require(link != nullptr);
  const Jit jit(count, options, values);
  *link = Client::get().call(Op::kLinkCreate, jit.options()).payload.get<CUlinkState>();
  auto& kept = per_process<KeptForApplication>();
  const std::lock_guard lock(kept.mutex);
  kept.links[*link] = {jit, {}};
  return CUDA_SUCCESS;
}

CUresult manual::cuLinkAddData_v2(CUlinkState link, CUjitInputType type, void* data, size_t size, const char* name,
                                  unsigned count, CUjit_option* options, void** values) {
  Client& client = Client::get();
  const Link& kept = per_process<KeptForApplication>().link(link);
  require(data != nullptr && size != 0);
  const Jit jit(count, options, values);
  Command command(Op::kLinkAdd, link, type, Bytes(static_cast<const std::byte*>(data), size));
  command.put_string(name);
  command.put_array(jit.options());
  Reply reply = client.exchange(command);
  jit.take_results(reply.payload);
  kept.jit.take_results(reply.payload);
  return static_cast<CUresult>(reply.status);
}

CUresult manual::cuLinkAddFile_v2(CUlinkState link, CUjitInputType type, const char* path, unsigned count,
                                  CUjit_option* options, void** values) {
  std::string content = contents_of(path);
  if (type == CU_JIT_INPUT_PTX) content.push_back('\0');
  return manual::cuLinkAddData_v2(link, type, content.data(), content.size(), path, count, options, values);
}

CUresult manual::cuLinkComplete(CUlinkState link, void** cubin, size_t* size) {
  Client& client = Client::get();
  Link& kept = per_process<KeptForApplication>().link(link);
  Reply reply = client.exchange(Command(Op::kLinkComplete, link));
  kept.jit.take_results(reply.payload);
  check(static_cast<CUresult>(reply.status));
  const Bytes linked = reply.payload.get_array();
  kept.cubin.assign(linked.begin(), linked.end());
  set_if_given(cubin, kept.cubin.data());
  set_if_given(size, kept.cubin.size());
  return CUDA_SUCCESS;
}

CUresult manual::cuLinkDestroy(CUlinkState link) {
  auto& kept = per_process<KeptForApplication>();
  // Held throughout, because the driver may give the handle to another thread's new link at once.
  const std::lock_guard lock(kept.mutex);
  kept.links.erase(link);
  return destroy(link);
}

}  // namespace calrun::shim::cuda
