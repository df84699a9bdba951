// The benchmark's OpenCL program: bench-client calls | once | rank
// `calls` prints a name and a median in microseconds on each line. run.py times the other two from outside.

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <stdexcept>

#include "tests/support/compute.h"

namespace calrun::test {
namespace {

constexpr size_t kItems = 64;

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

class Bench : Compute {
 public:
  Bench() { set_arguments(add_, buffer_, 1); }

  void launch_many(int count) {
    for (int i = 0; i < count; ++i) {
      const int amount = 1 + launches_++ % 2;
      ok(clSetKernelArg(add_, 1, sizeof amount, &amount));
      ok(launch(add_, kItems));
      total_ += amount;
    }
  }
  void launch_and_finish(int count) {
    launch_many(count);
    ok(clFinish(queue));
  }
  void verify() const {
    if (read(buffer_, kItems) != pattern(kItems, total_)) throw std::runtime_error("wrong result");
  }

  void time_calls() {
    report_median("launch_and_wait", 4000, [&] { return microseconds_of([&] { launch_and_finish(1); }); });
    report_median("enqueue", 40, [&] {
      constexpr int kBurst = 500;
      const double time = microseconds_of([&] { launch_many(kBurst); });
      ok(clFinish(queue));
      return time / kBurst;
    });
    report_median("stream", 20, [&] { return microseconds_of([&] { launch_and_finish(2000); }) / 2000; });
    report_median("small_read", 4000, [&] {
      int value = 0;
      return microseconds_of(
          [&] { ok(clEnqueueReadBuffer(queue, buffer_, CL_TRUE, 0, sizeof value, &value, 0, nullptr, nullptr)); });
    });

    constexpr size_t kLarge = size_t{64} << 20;
    const std::vector<int> source = pattern(kLarge / sizeof(int));
    std::vector<int> target(source.size());
    cl_mem large = make_buffer(kLarge);
    report_median("large_write", 15, [&] {
      return microseconds_of(
          [&] { ok(clEnqueueWriteBuffer(queue, large, CL_TRUE, 0, kLarge, source.data(), 0, nullptr, nullptr)); });
    });
    report_median("large_read", 15, [&] {
      return microseconds_of(
          [&] { ok(clEnqueueReadBuffer(queue, large, CL_TRUE, 0, kLarge, target.data(), 0, nullptr, nullptr)); });
    });
    if (source != target) throw std::runtime_error("a large transfer went wrong");
  }

 private:
  cl_mem buffer_ = make_buffer(pattern(kItems));
  cl_kernel add_ = make_kernel("add");
  int launches_ = 0;
  int total_ = 0;
};

}  // namespace
}  // namespace calrun::test

int main(int count, char** arguments) {
  try {
    const std::string mode = count > 1 ? arguments[1] : "";
    calrun::test::Bench bench;
    if (mode == "calls") bench.time_calls();
    for (int batch = 0; mode == "rank" && batch < 500; ++batch) bench.launch_and_finish(20);
    bench.launch_many(1);
    bench.verify();
    if (mode == "rank") {
      // Stays until its memory has been measured.
      std::puts("done");
      std::fflush(stdout);
      std::getchar();
    }
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "bench-client: %s\n", error.what());
    return 1;
  }
}
