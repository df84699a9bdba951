// Everyday work in CUDA's Driver API.

#include "tests/bench/patterns.h"
#include "tests/cuda/support/driver.h"

namespace calrun::test::cuda {
namespace {

constexpr int kItems = 64;
constexpr size_t kLargeSize = size_t{4} << 20;

class CudaPatterns : public bench::Patterns {
 public:
  using Patterns::Patterns;

  void run() {
    launches();
    memory();
    events();
    copies();
  }

 private:
  static CUfunction start() {
    ok(cuInit(0));
    ok(cuCtxSetCurrent(get(cuDevicePrimaryCtxRetain, get(cuDeviceGet, 0))));
    return get(cuModuleGetFunction, load_module("basic.fatbin"), "increment");
  }
  void finish() { ok(cuStreamSynchronize(stream_)); }
  void time_queued(const std::function<void(int)>& operation) {
    time(operation, kBatch, [&] { finish(); });
  }
  void use(CUdeviceptr memory, const Shape& shape = threads(kItems)) {
    ok(launch(increment_, shape, stream_, memory, kItems));
  }

  void launches() {
    if (is("Launches whose grid is new each time"))
      time_queued([&](int i) { use(buffer_.address(), {{1U + i % 61, 1U + i / 61 % 7, 1}, {8, 1, 1}}); });
    if (is("Launches with a priority, whose grid is new each time")) {
      CUlaunchAttribute priority{};
      priority.id = CU_LAUNCH_ATTRIBUTE_PRIORITY;
      time_queued([&](int i) {
        const CUlaunchConfig config{1U + i % 61, 1U + i / 61 % 7, 1, 8, 1, 1, 0, stream_, &priority, 1};
        const CUdeviceptr memory = buffer_.address();
        ok(cuLaunchKernelEx(&config, increment_, parameters_of(memory, kItems).data(), nullptr));
      });
    }
    if (is("A function's attribute, set before each launch")) {
      time_queued([&](int) {
        ok(cuFuncSetAttribute(increment_, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, 1024));
        use(buffer_.address());
      });
    }
    if (is("A function's and a device's attribute, asked before each launch")) {
      time_queued([&](int) {
        get(cuFuncGetAttribute, CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK, increment_);
        get(cuDeviceGetAttribute, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, 0);
        use(buffer_.address());
      });
    }
    if (is("Launches of a graph")) {
      ok(cuStreamBeginCapture(stream_, CU_STREAM_CAPTURE_MODE_GLOBAL));
      use(buffer_.address());
      CUgraphExec graph = get(cuGraphInstantiateWithFlags, query<CUgraph>(cuStreamEndCapture, stream_), 0ULL);
      time_queued([&](int) { ok(cuGraphLaunch(graph, stream_)); });
    }
  }

  void memory() {
    if (is("Allocate, launch and free")) {
      time([&](int) { use(DeviceBuffer(4096).address()); });
    }
    if (is("Allocate, launch and free in a stream's order")) {
      time_queued([&](int) {
        const CUdeviceptr temporary = get(cuMemAllocAsync, size_t{4096}, stream_);
        use(temporary);
        ok(cuMemFreeAsync(temporary, stream_));
      });
    }
    if (is("Fills with a new value each"))
      time_queued([&](int i) { ok(cuMemsetD32Async(buffer_.address(), i, kItems, stream_)); });
  }

  void events() {
    if (is("A new event for each launch")) {
      time_queued([&](int) {
        CUevent event = get(cuEventCreate, CU_EVENT_DISABLE_TIMING);
        use(buffer_.address());
        ok(cuEventRecord(event, stream_));
        ok(cuEventDestroy(event));
      });
    }
    if (is("A launch, a wait for its event, and queries")) {
      CUevent event = get(cuEventCreate, CU_EVENT_DISABLE_TIMING);
      time([&](int) {
        use(buffer_.address());
        ok(cuEventRecord(event, stream_));
        ok(cuEventSynchronize(event));
        for (int i = 0; i < 4; ++i) ok(cuEventQuery(event));
      });
    }
  }

  void copies() {
    std::vector<char> ordinary(kLargeSize, 1);
    for (const std::string kind : {"pageable", "pinned", "registered"}) {
      for (const bench::Size size : {bench::Size{"4 KiB", 4096}, bench::Size{"4 MiB", kLargeSize}}) {
        if (!is(std::string("Write ") + size.name + " of " + kind + " memory, launch, and read it back")) continue;
        void* host = kind == "pinned" ? get(cuMemAllocHost, kLargeSize) : ordinary.data();
        if (kind == "registered") ok(cuMemHostRegister(host, kLargeSize, 0));
        time([&](int) {
          ok(cuMemcpyHtoDAsync(buffer_.address(), host, size.bytes, stream_));
          use(buffer_.address());
          ok(cuMemcpyDtoHAsync(host, buffer_.address(), size.bytes, stream_));
          finish();
        });
        if (kind == "registered") ok(cuMemHostUnregister(host));
      }
    }
    if (is("Copies on the device, at new offsets")) {
      time_queued(
          [&](int i) { ok(cuMemcpyDtoDAsync(buffer_.address(), buffer_.address() + 4096 + i % 99999, 256, stream_)); });
    }
  }

  CUfunction increment_ = start();
  CUstream stream_ = get(cuStreamCreate, CU_STREAM_NON_BLOCKING);
  DeviceBuffer buffer_{kLargeSize};
};

}  // namespace
}  // namespace calrun::test::cuda

int main(int count, char** arguments) {
  return calrun::bench::run_patterns<calrun::test::cuda::CudaPatterns>(count, arguments);
}
