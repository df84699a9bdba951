// An ordinary Level Zero program that checks its own results.
//
//   ze-vector-add [STOP_FILE]
//
// It prints one line after the first round. Given STOP_FILE, it goes on computing until that file exists.

#include <unistd.h>

#include <cstdio>
#include <stdexcept>

#include "tests/level_zero/support/compute.h"

int main(int count, char** arguments) {
  using namespace calrun::test::ze;
  try {
    constexpr uint32_t kItems = 1 << 14;
    constexpr size_t kSize = kItems * sizeof(float);
    std::vector<float> left(kItems);
    std::vector<float> sums(kItems);
    Compute compute;
    auto* left_on_device = compute.allocate<float>(Kind::kDevice, kItems);
    auto* right = compute.allocate<float>(Kind::kShared, kItems);
    auto* sums_on_device = compute.allocate<float>(Kind::kDevice, kItems);
    ze_kernel_handle_t add = compute.make_kernel(compute.load_module("basic.spv"), "add");
    set_arguments(add, left_on_device, right, sums_on_device);
    append_copy(compute.list, left_on_device, left.data(), kSize);
    append_barrier(compute.list);
    append_launch(compute.list, add, {kItems / kGroupSize, 1, 1});
    append_barrier(compute.list);
    append_copy(compute.list, sums.data(), sums_on_device, kSize);
    ok(zeCommandListClose(compute.list));

    // Every process has other numbers, so a mix-up between clients would show. The sums are exact in a float.
    const int own = getpid();
    for (uint32_t round = 1;; ++round) {
      for (uint32_t item = 0; item < kItems; ++item) {
        left[item] = static_cast<float>(own + item);
        right[item] = static_cast<float>((round + item) % 1000);
      }
      execute(compute.queue, compute.list);
      ok(zeCommandQueueSynchronize(compute.queue, kForever));
      for (uint32_t item = 0; item < kItems; ++item) {
        if (sums[item] != left[item] + right[item]) throw std::runtime_error("wrong result");
      }
      if (round == 1) {
        std::printf("process %d: right result on %s; driver in this process: %s\n", own,
                    hex(properties_of(compute.device).uuid.id).c_str(), has_driver_loaded() ? "yes" : "no");
        std::fflush(stdout);
      }
      if (count < 2 || access(arguments[1], F_OK) == 0) return 0;
      usleep(1000);
    }
  } catch (const std::exception& error) {
    std::fprintf(stderr, "ze-vector-add: %s\n", error.what());
    return 1;
  }
}
