// Multiplies matrices with the cuBLAS that CUBLAS_LIBRARY names, of release 12 or later. The rest is the Driver API, so
// every export table that the process asks for is asked for by cuBLAS.

#include <dlfcn.h>

#include <cstdlib>
#include <stdexcept>

#include "tests/cuda/support/driver.h"
#include "tests/hardware/programs/stages.h"

namespace calrun::hardware {
namespace {

using namespace test::cuda;
using Matrix = std::vector<float>;

constexpr int kSide = 128;
constexpr int kNoTranspose = 0;

// The toolkit may lack cuBLAS's headers, so the arguments' types must be those of the parameters.
template <class... Arguments>
void call(void* library, const std::string& name, Arguments... arguments) {
  stage(name.c_str());
  const auto function = reinterpret_cast<int (*)(Arguments...)>(dlsym(library, name.c_str()));
  if (function == nullptr) throw std::runtime_error(dlerror());
  const int status = function(arguments...);
  require(status == 0, "status " + std::to_string(status));
}

// Small whole numbers, so that the product is exact.
Matrix matrix(unsigned seed) {
  Matrix values;
  for (const uint8_t byte : noise(kSide * kSide, seed)) values.push_back(static_cast<float>(byte % 8));
  return values;
}

// In column-major order.
Matrix product(const Matrix& a, const Matrix& b) {
  Matrix c(a.size());
  for (int i = 0; i < kSide * kSide; ++i) {
    for (int k = 0; k < kSide; ++k) c[i] += a[k * kSide + i % kSide] * b[i / kSide * kSide + k];
  }
  return c;
}

void stages() {
  stage("load");
  const char* path = std::getenv("CUBLAS_LIBRARY");
  void* library = dlopen(path != nullptr ? path : "libcublas.so", RTLD_LAZY);
  if (library == nullptr) throw std::runtime_error(dlerror());

  stage("context");
  ok(cuInit(0));
  ok(cuCtxSetCurrent(get(cuDevicePrimaryCtxRetain, get(cuDeviceGet, 0))));
  const DeviceBuffer a(matrix(1));
  const DeviceBuffer b(matrix(2));
  const DeviceBuffer c(matrix(3));

  void* handle = nullptr;
  const float one = 1;
  const float zero = 0;
  call(library, "cublasCreate_v2", &handle);
  CUstream stream = get(cuStreamCreate, CU_STREAM_DEFAULT);
  call(library, "cublasSetStream_v2", handle, stream);
  call(library, "cublasSgemm_v2", handle, kNoTranspose, kNoTranspose, kSide, kSide, kSide, &one, a.address(), kSide,
       b.address(), kSide, &zero, c.address(), kSide);

  stage("result");
  require(fetch<float>(c.address(), kSide * kSide) == product(matrix(1), matrix(2)), "wrong result");
  if (const size_t limit = memory_limit()) require(get(cuDeviceTotalMem, 0) == limit, "the limit does not show");
  report_own_context();
  call(library, "cublasDestroy_v2", handle);
}

}  // namespace
}  // namespace calrun::hardware

int main() { return calrun::hardware::run_stages(calrun::hardware::stages); }
