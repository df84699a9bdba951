#pragma once

// Everyday work, a pattern at a time. Without an argument the program lists its patterns' titles. With a title it
// reads counts, and answers each with one operation's median time over that many samples.

#include <functional>
#include <stdexcept>

#include "tests/bench/timing.h"

namespace calrun::bench {

class Patterns {
 public:
  // Operations between two waits.
  static constexpr int kBatch = 100;

  explicit Patterns(const char* chosen) : chosen_(chosen) {}

  // Guards a pattern's set-up.
  bool is(const std::string& title) const {
    if (chosen_ == nullptr) say(title);
    return chosen_ != nullptr && title == chosen_;
  }

  // The operation gets a number that never repeats. A sample is `count` of them, and then `wait`.
  void time(
      const std::function<void(int)>& operation, int count = 1, const std::function<void()>& wait = [] {}) {
    const auto sample = [&] {
      return microseconds_of([&] {
               for (int i = 0; i < count; ++i) operation(done_++);
               wait();
             }) /
             count;
    };
    for (size_t samples = 0; std::scanf("%zu", &samples) == 1 && samples != 0;)
      say(std::to_string(sorted_samples(samples, sample)[samples / 2]) + " " + std::to_string(count));
  }

 private:
  const char* chosen_;
  int done_ = 0;
};

// `All` derives from Patterns, and has run().
template <class All>
int run_patterns(int count, char** arguments) {
  try {
    All(count > 1 ? arguments[1] : nullptr).run();
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s: %s\n", arguments[0], error.what());
    return 1;
  }
}

struct Size {
  const char* name;
  size_t bytes;
};

}  // namespace calrun::bench
