#pragma once

// What the benchmark's program does, for any API: CLIENT once | rank | calls | throughput | flood | probe | layer

#include <poll.h>
#include <unistd.h>

#include <memory>
#include <numeric>
#include <stdexcept>
#include <thread>

#include "tests/bench/timing.h"

namespace calrun::bench {

constexpr int kItems = 64;
// The most launches between two waits.
constexpr int kStream = 2000;
constexpr size_t kLargeSize = size_t{64} << 20;

inline std::vector<int> rising(size_t count, int first = 0) {
  std::vector<int> values(count);
  std::iota(values.begin(), values.end(), first);
  return values;
}

// A Device starts with rising(kItems) in a buffer. Its add() queues a kernel and returns what that adds to each item.
// Where the API records work, its replay() runs one recorded launch, waits for it, and returns the same.
// It may have launch_long() and finish_long(), for kernels that take their time and may overlap; and launch_again() and
// wait(), which are one call of the API each.
template <class Device>
class Workload {
 public:
  void run(const std::string& mode) {
    if (mode == "layer") return time_layer();
    if (mode == "calls") time_calls();
    if (mode == "throughput") launch_when_told();
    if (mode == "flood" || mode == "probe") contend(mode == "flood");
    for (int batch = 0; mode == "rank" && batch < 500; ++batch) launch_and_finish(kBatch);
    launch_many(1);
    if (device_.read_items(kItems) != rising(kItems, total_)) throw std::runtime_error("wrong result");
    if (mode != "once") say_and_wait("done");
  }

 private:
  static constexpr int kBatch = 20;
  static constexpr int kBurst = 500;

  void launch_many(int count) {
    for (int i = 0; i < count; ++i) total_ += device_.add();
  }
  void launch_and_finish(int count) {
    launch_many(count);
    device_.finish();
  }
  void launch_and_wait() {
    if constexpr (requires { device_.replay(); }) {
      total_ += device_.replay();
    } else {
      launch_and_finish(1);
    }
  }

  // Reads a time on the monotonic clock, launches until then, and answers with the count. At 0, it says how long each
  // batch took.
  void launch_when_told() {
    launch_and_finish(kBatch);
    say("ready");
    std::vector<double> batches;
    for (double seconds = 0; std::scanf("%lf", &seconds) == 1 && seconds != 0;) {
      const std::chrono::duration<double> end(seconds);
      const size_t before = batches.size();
      while (batches.size() == before || std::chrono::steady_clock::now().time_since_epoch() < end)
        batches.push_back(microseconds_of([&] { launch_and_finish(kBatch); }));
      say(std::to_string((batches.size() - before) * kBatch));
    }
    for (const double batch : batches) std::printf("%.1f ", batch);
    say("");
  }

  // A flood goes on until the input ends.
  void contend(bool floods) {
    if constexpr (requires { device_.launch_long(); }) {
      const auto run_long = [&](int count) {
        for (int i = 0; i < count; ++i) device_.launch_long();
        device_.finish_long();
      };
      if (!floods) {
        return report("probe", 1000, 1, [&] {
          std::this_thread::sleep_for(std::chrono::milliseconds(1));
          return microseconds_of([&] { run_long(1); });
        });
      }
      run_long(1);
      say("ready");
      for (pollfd input{STDIN_FILENO, POLLIN, 0}; poll(&input, 1, 0) == 0;) run_long(10000);
    }
  }

  // For a driver that does nothing, so there is no result to check.
  void time_layer() {
    if constexpr (requires { device_.launch_again(); }) {
      report("posted", 2000, kBurst, [&] {
        const double time = microseconds_of([&] {
          for (int i = 0; i < kBurst; ++i) device_.launch_again();
        });
        device_.wait();
        return time;
      });
      report("waited", 100000, 1, [&] { return microseconds_of([&] { device_.wait(); }); });
    }
    say("done");
  }

  void time_calls() {
    report("launch_and_wait", 10000, 1, [&] { return microseconds_of([&] { launch_and_wait(); }); });
    report("enqueue", 200, kBurst, [&] {
      const double time = microseconds_of([&] { launch_many(kBurst); });
      device_.finish();
      return time;
    });
    report("stream", 100, kStream, [&] { return microseconds_of([&] { launch_and_finish(kStream); }); });
    report("small_read", 10000, 1, [&] { return microseconds_of([&] { device_.read_first(); }); });

    const std::vector<int> source = rising(kLargeSize / sizeof(int));
    std::vector<int> target(source.size());
    using Large = const decltype(device_.make_large());
    // All are kept, or a cache could hand one out again.
    std::vector<std::unique_ptr<Large>> used;
    report("first_write", 5, 1, [&] {
      Large& fresh = *used.emplace_back(new Large(device_.make_large()));
      return microseconds_of([&] { device_.write_large(fresh, source.data()); });
    });
    Large& large = *used.back();
    report("large_write", 15, 1, [&] { return microseconds_of([&] { device_.write_large(large, source.data()); }); });
    report("large_read", 15, 1, [&] { return microseconds_of([&] { device_.read_large(large, target.data()); }); });
    if (source != target) throw std::runtime_error("a large transfer went wrong");
  }

  Device device_;
  int total_ = 0;
};

template <class Device>
int run_client(int count, char** arguments) {
  try {
    Workload<Device>().run(count > 1 ? arguments[1] : "");
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s: %s\n", arguments[0], error.what());
    return 1;
  }
}

}  // namespace calrun::bench
