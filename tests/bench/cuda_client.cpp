// The benchmark's CUDA program. Like most, it works in the primary context and the default stream.

#include "tests/bench/workload.h"
#include "tests/cuda/support/driver.h"

namespace calrun::test::cuda {
namespace {

class CudaDevice {
 public:
  int add() {
    ok(launch(increment_, threads(bench::kItems), nullptr, buffer_.address(), bench::kItems));
    return 1;
  }
  void finish() { ok(cuStreamSynchronize(nullptr)); }
  void launch_again() { add(); }
  void wait() { finish(); }
  Ints read_items(size_t count) const { return fetch(buffer_.address(), count); }
  void read_first() {
    int value = 0;
    copy_from_device(&value, buffer_.address(), sizeof value);
  }

  DeviceBuffer make_large() { return DeviceBuffer(bench::kLargeSize); }
  void write_large(const DeviceBuffer& large, const int* from) {
    copy_to_device(large.address(), from, bench::kLargeSize);
  }
  void read_large(const DeviceBuffer& large, int* to) { copy_from_device(to, large.address(), bench::kLargeSize); }

 private:
  static CUfunction start() {
    ok(cuInit(0));
    ok(cuCtxSetCurrent(get(cuDevicePrimaryCtxRetain, get(cuDeviceGet, 0))));
    return get(cuModuleGetFunction, get(cuModuleLoadData, read_image("basic.fatbin").data()), "increment");
  }

  CUfunction increment_ = start();
  DeviceBuffer buffer_{bench::rising(bench::kItems)};
};

}  // namespace
}  // namespace calrun::test::cuda

int main(int count, char** arguments) {
  return calrun::bench::run_client<calrun::test::cuda::CudaDevice>(count, arguments);
}
