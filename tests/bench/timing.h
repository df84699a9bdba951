#pragma once

// How the benchmark's programs time things, and tell measure.py.

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <string>
#include <vector>

namespace calrun::bench {

inline void say(const std::string& line) {
  std::puts(line.c_str());
  std::fflush(stdout);
}

// Stands still until a line comes, so that this process can be looked at.
inline void say_and_wait(const std::string& line) {
  say(line);
  std::getchar();
}

template <class Work>
double microseconds_of(const Work& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count();
}

template <class Sample>
void warm_up(size_t count, const Sample& sample) {
  for (size_t i = 0; i < count / 10 + 1; ++i) sample();
}

template <class Sample>
std::vector<double> sorted_samples(size_t count, const Sample& sample) {
  std::vector<double> samples(count);
  std::generate(samples.begin(), samples.end(), sample);
  std::sort(samples.begin(), samples.end());
  return samples;
}

template <class Sample>
void report_median(const char* name, size_t count, const Sample& sample) {
  warm_up(count, sample);
  std::printf("%s %.4f\n", name, sorted_samples(count, sample)[count / 2]);
}

// Says the name, one operation's median and p99 (or 0, from too few samples), and the operations done.
// `sample` does `operations` of them, and returns their time.
template <class Sample>
void report(const std::string& name, size_t count, size_t operations, const Sample& sample) {
  warm_up(count, sample);
  say_and_wait("ready");
  const std::vector<double> samples = sorted_samples(count, [&] { return sample() / static_cast<double>(operations); });
  say_and_wait(name + " " + std::to_string(samples[count / 2]) + " " +
               std::to_string(count >= 100 ? samples[(count - 1) * 99 / 100] : 0) + " " +
               std::to_string(count * operations));
}

}  // namespace calrun::bench
