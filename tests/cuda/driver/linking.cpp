// JIT options and the linker.

#include "tests/cuda/driver/code.h"
#include "tests/cuda/driver/contexts.h"

namespace calrun::test_driver {
namespace {

struct Link : ObjectWith<CUlinkState> {
  explicit Link(Jit options) : jit(std::move(options)) {}

  Jit jit;
  Code code;
  std::string output;
};

}  // namespace

Jit::Jit(unsigned count, const CUjit_option* options, void** values) {
  require(count == 0 || (options && values));
  for (unsigned i = 0; i < count; ++i) {
    require(static_cast<unsigned>(options[i]) < CU_JIT_NUM_OPTIONS);
    const auto number = static_cast<unsigned>(reinterpret_cast<uintptr_t>(values[i]));
    Log& log = options[i] <= CU_JIT_INFO_LOG_BUFFER_SIZE_BYTES ? info_ : errors_;
    constexpr float kMilliseconds = 0.25F;
    switch (options[i]) {
      case CU_JIT_INFO_LOG_BUFFER:
      case CU_JIT_ERROR_LOG_BUFFER:
        log.buffer = static_cast<char*>(values[i]);
        break;
      case CU_JIT_INFO_LOG_BUFFER_SIZE_BYTES:
      case CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES:
        log.capacity = number;
        log.size = &values[i];
        break;
      case CU_JIT_WALL_TIME:
        memcpy(&values[i], &kMilliseconds, sizeof(kMilliseconds));
        break;
      case CU_JIT_LOG_VERBOSE:
        verbose_ = number != 0;
        break;
      case CU_JIT_OPTIMIZATION_LEVEL:
        require(number <= 4);
        break;
      default:
        break;
    }
  }
  info_.add("");
  errors_.add("");
}

void Jit::Log::add(const std::string& line) {
  if (!buffer || capacity == 0) return;
  text += text.empty() ? line : "\n" + line;
  text.resize(std::min(text.size(), capacity - 1));
  memcpy(buffer, text.c_str(), text.size() + 1);
  *size = reinterpret_cast<void*>(text.size());
}

void Jit::inform(const std::string& line) {
  if (verbose_) info_.add(line);
}

void Jit::refuse(CUresult code, const std::string& line) {
  errors_.add(line);
  fail(code);
}

std::string first_unresolved(const Code& code) {
  const std::set<std::string> provided = {"vprintf", "__assertfail", "malloc", "free", "cudaGraphSetConditional"};
  for (const std::string& name : code.imports) {
    // The device runtime library's calls into the driver, such as those behind a grid-wide barrier.
    if (name.starts_with("__cuda_syscall")) continue;
    if (!provided.contains(name) && !code.functions.contains(name)) return name;
  }
  return "";
}

void cuLinkCreate_v2(unsigned count, CUjit_option* options, void** values, CUlinkState* handle) {
  Context& context = current_context();
  require(handle);
  const auto link = std::make_shared<Link>(Jit(count, options, values));
  publish(link, &context, Counted::kYes);
  *handle = link->handle();
}

void cuLinkAddData_v2(CUlinkState handle, CUjitInputType type, void* data, size_t size, const char* /*name*/,
                      unsigned count, CUjit_option* options, void** values) {
  Link& link = *lookup<Link>(handle);
  require(data && size > 0 && static_cast<unsigned>(type) < CU_JIT_NUM_INPUT_TYPES);
  require(type <= CU_JIT_INPUT_FATBINARY, CUDA_ERROR_NOT_SUPPORTED);
  // Checked only: messages go to the link's logs.
  const Jit own_options(count, options, values);
  const std::string image(static_cast<const char*>(data), size);
  const ImageKind binary_kind = type == CU_JIT_INPUT_CUBIN ? ImageKind::kCubin : ImageKind::kFatbin;
  require(type == CU_JIT_INPUT_PTX || kind_of_image(image.data()) == binary_kind, CUDA_ERROR_INVALID_IMAGE);
  Code part = type == CU_JIT_INPUT_PTX ? read_ptx(image, link.jit) : read_image(image.data(), link.jit);
  link.code.kernels.merge(part.kernels);
  link.code.functions.merge(part.functions);
  link.code.variables.merge(part.variables);
  link.code.imports.merge(part.imports);
  // A merge leaves the duplicates behind.
  if (!part.kernels.empty()) {
    link.jit.refuse(CUDA_ERROR_UNKNOWN, "error   : Multiple definition of '" + part.kernels.begin()->first + "'");
  }
}

void cuLinkAddFile_v2(CUlinkState link, CUjitInputType type, const char* path, unsigned count, CUjit_option* options,
                      void** values) {
  std::string image = read_file(path);
  test_driver::cuLinkAddData_v2(link, type, image.data(), image.size(), path, count, options, values);
}

void cuLinkComplete(CUlinkState handle, void** cubin, size_t* size) {
  Link& link = *lookup<Link>(handle);
  const std::string missing = first_unresolved(link.code);
  if (!missing.empty()) link.jit.refuse(CUDA_ERROR_UNKNOWN, "error   : Undefined reference to '" + missing + "'");
  for (const auto& [name, parameters] : link.code.kernels) {
    link.jit.inform("info    : Function properties for '" + name + "'");
  }
  link.output = write_cubin(link.code);
  required(cubin) = link.output.data();
  set_optional(size, link.output.size());
}

void cuLinkDestroy(CUlinkState link) { destroy(*lookup<Link>(link)); }

}  // namespace calrun::test_driver
