#pragma once

// Just enough scaffolding for test programs to be ordinary CUDA Driver API programs. Nothing inline here names a call
// that has a per-thread variant, so files built for either default stream can be linked together.

#include <cuda.h>

#include <array>
#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

namespace calrun::test::cuda {

using Bytes = std::vector<uint8_t>;
using Ints = std::vector<int>;

std::string name_of(CUresult status);

// Throws, naming the line and the code.
void ok(CUresult status, const char* file = __builtin_FILE(), int line = __builtin_LINE());
// Throws, naming the entry point and the code.
void ok_from(const void* entry_point, CUresult status);

// What a call returns through its first parameter: get(cuStreamCreate, 0).
template <class Out, class... Parameters, class... Arguments>
Out get(CUresult (*call)(Out*, Parameters...), const Arguments&... arguments) {
  Out out{};
  ok_from(reinterpret_cast<const void*>(call), call(&out, arguments...));
  return out;
}

// What a call returns through its last parameter: query<int>(cuStreamGetPriority, stream).
template <class Out, class Call, class... Arguments>
Out query(Call* call, const Arguments&... arguments) {
  Out out{};
  ok_from(reinterpret_cast<const void*>(call), call(arguments..., &out));
  return out;
}

inline CUdeviceptr address_of(const void* pointer) { return reinterpret_cast<CUdeviceptr>(pointer); }

template <class T = int>
T* pointer_to(CUdeviceptr address) {
  return reinterpret_cast<T*>(address);
}

// Images, such as "basic.fatbin", lie in kernels/ beside the executable.
std::filesystem::path image_path(const std::string& name);
std::string read_file(const std::filesystem::path& path);
std::string read_image(const std::string& name);

// Loads it into the current context with all its kernels: on a GPU, a lazy load can wait for a kernel that spins.
CUmodule load_module(const std::string& name);

// `count` values that rise by one from `first`.
Ints pattern(size_t count, int first = 0);
// Bytes with no short period, which differ by `seed`.
Bytes noise(size_t size, unsigned seed = 0);

// These use the legacy stream, and return when the copy is complete.
void copy_to_device(CUdeviceptr to, const void* from, size_t size);
void copy_from_device(void* to, CUdeviceptr from, size_t size);

template <class T>
void store(CUdeviceptr to, const std::vector<T>& values) {
  copy_to_device(to, values.data(), values.size() * sizeof(T));
}

template <class T = int>
std::vector<T> fetch(CUdeviceptr from, size_t count) {
  std::vector<T> values(count);
  copy_from_device(values.data(), from, count * sizeof(T));
  return values;
}

class DeviceBuffer {
 public:
  explicit DeviceBuffer(size_t size);
  template <class T>
  explicit DeviceBuffer(const std::vector<T>& values) : DeviceBuffer(values.size() * sizeof(T)) {
    store(address_, values);
  }
  DeviceBuffer(const DeviceBuffer&) = delete;
  DeviceBuffer& operator=(const DeviceBuffer&) = delete;
  ~DeviceBuffer();

  CUdeviceptr address() const { return address_; }

 private:
  CUdeviceptr address_;
};

struct Shape {
  std::array<unsigned, 3> grid = {1, 1, 1};
  std::array<unsigned, 3> block = {1, 1, 1};
  unsigned shared_bytes = 0;
};

// At least `count` threads, in one dimension.
Shape threads(size_t count);

// The kernelParams of a launch. They point at the arguments, whose types must be those of the kernel's parameters.
template <class... Arguments>
std::array<void*, sizeof...(Arguments)> parameters_of(const Arguments&... arguments) {
  return {const_cast<void*>(static_cast<const void*>(&arguments))...};
}

CUresult launch_with(CUfunction kernel, const Shape& shape, CUstream stream, void** parameters, void** extra = nullptr);

template <class... Arguments>
CUresult launch(CUfunction kernel, const Shape& shape, CUstream stream, const Arguments&... arguments) {
  return launch_with(kernel, shape, stream, parameters_of(arguments...).data());
}

}  // namespace calrun::test::cuda
