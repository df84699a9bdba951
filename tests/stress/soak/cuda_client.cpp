// The soak test's CUDA program. It has no user events, so a host function that waits holds a stream back.

#include "tests/cuda/support/driver.h"
#include "tests/stress/soak/rounds.h"

namespace calrun::test::cuda {
namespace {

using soak::Memory;

class CudaJob {
 public:
  struct Device {
    Device() {
      ok(cuInit(0));
      ok(cuCtxSetCurrent(get(cuDevicePrimaryCtxRetain, get(cuDeviceGet, 0))));
      increment = get(cuModuleGetFunction, load_module("basic.fatbin"), "increment");
    }

    CUfunction increment;
  };

  CudaJob(Device& device, const soak::Plan& plan) : device_(device), plan_(plan) {
    // A blocking stream, which the blocking copies wait for.
    if (plan.own_queue) stream_ = get(cuStreamCreate, CU_STREAM_DEFAULT);
    if (plan.memory != Memory::kOrdinary) pinned = static_cast<int*>(get(cuMemHostAlloc, plan.bytes(), 0));
    memory_ = plan.memory == Memory::kInPlace ? address_of(pinned) : get(cuMemAlloc, plan.bytes());
  }

  void hold() {
    const auto await_opening = [](void* is_open) { static_cast<std::atomic<bool>*>(is_open)->wait(false); };
    ok(cuLaunchHostFunc(stream_, await_opening, &is_open_));
  }
  void let_go() {
    is_open_ = true;
    is_open_.notify_one();
  }
  void write(const int* from) {
    ok(plan_.blocking ? cuMemcpyHtoD(memory_, from, plan_.bytes())
                      : cuMemcpyHtoDAsync(memory_, from, plan_.bytes(), stream_));
  }
  void increment() {
    ok(launch(device_.increment, threads(plan_.touched), stream_, memory_, static_cast<int>(plan_.touched)));
  }
  void read(int* to) {
    ok(plan_.blocking ? cuMemcpyDtoH(to, memory_, plan_.bytes())
                      : cuMemcpyDtoHAsync(to, memory_, plan_.bytes(), stream_));
  }
  template <class Listener>
  void call_back(Listener& listener) {
    const auto notify = [](void* data) { static_cast<Listener*>(data)->notify(); };
    ok(cuLaunchHostFunc(stream_, notify, &listener));
  }
  void wait() {
    ok(cuEventRecord(event_, stream_));
    ok(plan_.waits_for_event ? cuEventSynchronize(event_) : cuStreamSynchronize(stream_));
  }

  void release() {
    ok(cuEventDestroy(event_));
    if (plan_.memory != Memory::kInPlace) ok(cuMemFree(memory_));
    if (plan_.memory != Memory::kOrdinary) ok(cuMemFreeHost(pinned));
    if (plan_.own_queue) ok(cuStreamDestroy(stream_));
  }

  int* pinned = nullptr;

 private:
  Device& device_;
  const soak::Plan& plan_;
  CUstream stream_ = nullptr;
  CUevent event_ = get(cuEventCreate, CU_EVENT_DEFAULT);
  CUdeviceptr memory_ = 0;
  std::atomic<bool> is_open_ = false;
};

}  // namespace
}  // namespace calrun::test::cuda

int main(int count, char** arguments) {
  return calrun::soak::run_client<calrun::test::cuda::CudaJob>(count, arguments);
}
