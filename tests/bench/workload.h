#pragma once

// What the benchmark's program does, for any API: CLIENT calls | once | rank | throughput
// `calls` prints a name and a median in microseconds on each line. run.py times the others from outside.

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <numeric>
#include <stdexcept>
#include <string>
#include <vector>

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

template <class Work>
double microseconds_of(const Work& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count();
}

// The first tenth of the samples only warm up.
template <class Sample>
void report_median(const char* name, size_t count, const Sample& sample) {
  std::vector<double> samples(count);
  for (size_t i = 0; i < count / 10 + 1; ++i) sample();
  std::generate(samples.begin(), samples.end(), sample);
  std::sort(samples.begin(), samples.end());
  std::printf("%s %.4f\n", name, samples[count / 2]);
}

// A Device starts with rising(kItems) in a buffer. Its add() queues a kernel and returns what that adds to each item.
// Where the API records work, its replay() runs one recorded launch, waits for it, and returns the same.
template <class Device>
class Workload {
 public:
  void run(const std::string& mode) {
    if (mode == "calls") time_calls();
    if (mode == "throughput") launch_when_told();
    for (int batch = 0; mode == "rank" && batch < 500; ++batch) launch_and_finish(kBatch);
    launch_many(1);
    if (device_.read_items(kItems) != rising(kItems, total_)) throw std::runtime_error("wrong result");
    if (mode == "rank") {
      // Stays until its memory has been measured.
      say("done");
      std::getchar();
    }
  }

 private:
  static constexpr int kBatch = 20;

  static void say(const std::string& line) {
    std::puts(line.c_str());
    std::fflush(stdout);
  }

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

  // Reads a number of seconds, launches for that long, and answers with the count, until its input ends.
  void launch_when_told() {
    launch_and_finish(kBatch);
    say("ready");
    for (double seconds = 0; std::scanf("%lf", &seconds) == 1;) {
      const auto end = std::chrono::steady_clock::now() + std::chrono::duration<double>(seconds);
      int count = 0;
      for (; count == 0 || std::chrono::steady_clock::now() < end; count += kBatch) launch_and_finish(kBatch);
      say(std::to_string(count));
    }
  }

  void time_calls() {
    report_median("launch_and_wait", 4000, [&] { return microseconds_of([&] { launch_and_wait(); }); });
    report_median("enqueue", 40, [&] {
      constexpr int kBurst = 500;
      const double time = microseconds_of([&] { launch_many(kBurst); });
      device_.finish();
      return time / kBurst;
    });
    report_median("stream", 20, [&] { return microseconds_of([&] { launch_and_finish(kStream); }) / kStream; });
    report_median("small_read", 4000, [&] { return microseconds_of([&] { device_.read_first(); }); });

    const std::vector<int> source = rising(kLargeSize / sizeof(int));
    std::vector<int> target(source.size());
    const auto large = device_.make_large();
    report_median("large_write", 15,
                  [&] { return microseconds_of([&] { device_.write_large(large, source.data()); }); });
    report_median("large_read", 15, [&] { return microseconds_of([&] { device_.read_large(large, target.data()); }); });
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
