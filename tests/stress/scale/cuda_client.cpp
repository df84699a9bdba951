// The scale benchmark's CUDA program.

#include "tests/cuda/support/driver.h"
#include "tests/stress/scale/objects.h"

namespace calrun::test::cuda {
namespace {

class CudaObjects {
 public:
  CudaObjects() {
    ok(cuInit(0));
    ok(cuCtxSetCurrent(get(cuDevicePrimaryCtxRetain, get(cuDeviceGet, 0))));
    increment_ = get(cuModuleGetFunction, load_module("basic.fatbin"), "increment");
    items_ = get(cuMemAlloc, bench::kItems * sizeof(int));
    store(items_, bench::rising(bench::kItems));
  }

  void launch() { ok(cuda::launch(increment_, threads(bench::kItems), nullptr, items_, bench::kItems)); }
  void finish() { ok(cuStreamSynchronize(nullptr)); }

  CUdeviceptr make_buffer() { return get(cuMemAlloc, scale::kBufferSize); }
  CUevent make_event() { return get(cuEventCreate, CU_EVENT_DEFAULT); }
  void release(CUdeviceptr buffer) { ok(cuMemFree(buffer)); }
  void release(CUevent event) { ok(cuEventDestroy(event)); }

 private:
  CUfunction increment_;
  CUdeviceptr items_;
};

}  // namespace
}  // namespace calrun::test::cuda

int main(int /*count*/, char** arguments) {
  return calrun::scale::run_client<calrun::test::cuda::CudaObjects>(*arguments);
}
