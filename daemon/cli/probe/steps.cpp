#include "daemon/cli/probe/steps.h"

#include <numeric>
#include <thread>
#include <vector>

#include "protocol/base/error.h"
#include "protocol/base/text.h"

namespace calrun::probe {
namespace {

void check_round_trip(const Bench& bench, size_t count, bool with_kernel) {
  std::vector<int> expected(count);
  std::iota(expected.begin(), expected.end(), static_cast<int>(count));
  bench.upload(expected);
  if (with_kernel) {
    bench.launch();
    expected[0] = kAnswer;
  }
  std::vector<int> found(count);
  bench.download(found);
  const auto [wrong, right] = std::mismatch(found.begin(), found.end(), expected.begin());
  if (wrong != found.end()) throw Error(text("word {} is {} and not {}", wrong - found.begin(), *wrong, *right));
}

}  // namespace

void run_steps(const Bench& bench, const std::function<void(const char*)>& begin) {
  begin("small transfers");
  check_round_trip(bench, 1, false);
  begin("a launch");
  check_round_trip(bench, 2, true);
  begin("waits");
  for (int launches = 0; launches < 4; ++launches) {
    for (int count = 0; count < launches; ++count) bench.launch();
    bench.wait();
  }
  if (bench.call_back) {
    begin("a callback");
    // It outlasts a callback that comes after a failure.
    static std::atomic<bool> has_come;
    has_come = false;
    bench.launch();
    bench.call_back(has_come);
    while (!has_come) std::this_thread::sleep_for(std::chrono::microseconds(100));
  }
  begin("large transfers");
  check_round_trip(bench, kTestInts, true);
}

}  // namespace calrun::probe
