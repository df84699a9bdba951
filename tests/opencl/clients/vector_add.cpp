// An ordinary OpenCL program that checks its own results.
//
//   vector-add [STOP_FILE]
//
// It prints one line after the first round. Given STOP_FILE, it goes on computing until that file exists.

#include <unistd.h>

#include <array>
#include <cstdio>
#include <stdexcept>

#include "tests/opencl/support/compute.h"

int main(int count, char** arguments) {
  using namespace calrun::test;
  try {
    constexpr size_t kItems = 1 << 14;
    Compute compute;
    std::array<char, 256> device{};
    ok(clGetDeviceInfo(compute.device, CL_DEVICE_NAME, device.size(), device.data(), nullptr));
    // Every process has other numbers, so a mix-up between clients would show.
    const int own = getpid();
    cl_mem buffer = compute.make_buffer(pattern(kItems, own));
    cl_kernel add = compute.make_kernel("add");
    compute.set_arguments(add, buffer, 3);
    for (int round = 1;; ++round) {
      ok(compute.launch(add, kItems));
      if (compute.read(buffer, kItems) != pattern(kItems, own + 3 * round)) throw std::runtime_error("wrong result");
      if (round == 1) {
        std::printf("process %d: right result on %s; driver in this process: %s\n", own, device.data(),
                    has_vendor_driver_loaded() ? "yes" : "no");
        std::fflush(stdout);
      }
      if (count < 2 || access(arguments[1], F_OK) == 0) return 0;
      usleep(1000);
    }
  } catch (const std::exception& error) {
    std::fprintf(stderr, "vector-add: %s\n", error.what());
    return 1;
  }
}
