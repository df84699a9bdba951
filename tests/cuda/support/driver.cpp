#include "tests/cuda/support/driver.h"

#include <dlfcn.h>

#include <fstream>
#include <numeric>
#include <sstream>
#include <stdexcept>

namespace calrun::test::cuda {

std::string name_of(CUresult status) {
  const char* name = nullptr;
  return cuGetErrorName(status, &name) == CUDA_SUCCESS ? name : "CUDA error " + std::to_string(status);
}

void ok(CUresult status, const char* file, int line) {
  if (status == CUDA_SUCCESS) return;
  throw std::runtime_error(std::string(file) + ":" + std::to_string(line) + ": " + name_of(status));
}

void ok_from(const void* entry_point, CUresult status) {
  if (status == CUDA_SUCCESS) return;
  Dl_info symbol{};
  const bool named = dladdr(entry_point, &symbol) != 0 && symbol.dli_sname != nullptr;
  throw std::runtime_error(std::string(named ? symbol.dli_sname : "a call") + ": " + name_of(status));
}

std::filesystem::path image_path(const std::string& name) {
  return std::filesystem::read_symlink("/proc/self/exe").parent_path() / "kernels" / name;
}

std::string read_file(const std::filesystem::path& path) {
  const std::ifstream file(path, std::ios::binary);
  if (!file) throw std::runtime_error("cannot read " + path.string());
  std::ostringstream contents;
  contents << file.rdbuf();
  return contents.str();
}

std::string read_image(const std::string& name) { return read_file(image_path(name)); }

CUmodule load_module(const std::string& name) {
  CUmodule loaded = get(cuModuleLoadData, read_image(name).data());
  std::vector<CUfunction> kernels(get(cuModuleGetFunctionCount, loaded));
  ok(cuModuleEnumerateFunctions(kernels.data(), kernels.size(), loaded));
  for (CUfunction kernel : kernels) ok(cuFuncLoad(kernel));
  return loaded;
}

Ints pattern(size_t count, int first) {
  Ints values(count);
  std::iota(values.begin(), values.end(), first);
  return values;
}

Bytes noise(size_t size, unsigned seed) {
  Bytes bytes(size);
  uint64_t state = seed;
  for (uint8_t& byte : bytes) {
    state = state * 6364136223846793005U + 1442695040888963407U;
    byte = state >> 56;
  }
  return bytes;
}

void copy_to_device(CUdeviceptr to, const void* from, size_t size) {
  ok(cuMemcpyHtoD(to, from, size));
  // From pageable memory, the call may return as soon as the data is staged.
  ok(cuStreamSynchronize(CU_STREAM_LEGACY));
}

void copy_from_device(void* to, CUdeviceptr from, size_t size) { ok(cuMemcpyDtoH(to, from, size)); }

DeviceBuffer::DeviceBuffer(size_t size) : address_(get(cuMemAlloc, size)) {}

DeviceBuffer::~DeviceBuffer() { cuMemFree(address_); }

Shape threads(size_t count) {
  constexpr unsigned kBlock = 64;
  return {.grid = {static_cast<unsigned>((count + kBlock - 1) / kBlock), 1, 1}, .block = {kBlock, 1, 1}};
}

CUresult launch_with(CUfunction kernel, const Shape& shape, CUstream stream, void** parameters, void** extra) {
  return cuLaunchKernel(kernel, shape.grid[0], shape.grid[1], shape.grid[2], shape.block[0], shape.block[1],
                        shape.block[2], shape.shared_bytes, stream, parameters, extra);
}

}  // namespace calrun::test::cuda
