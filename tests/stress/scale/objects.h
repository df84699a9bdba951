#pragma once

// What the scale benchmark's program does, for any API. It obeys these lines, and ends each answer with an empty one:
//   buffers N, events N   make that many more, and keep them
//   time                  print a name and a median in microseconds on each line
//   release               release all that were kept

#include <iostream>

#include "tests/bench/workload.h"

namespace calrun::scale {

constexpr size_t kBufferSize = 256;

// A Device has launch(), which queues a kernel; finish(), which waits for all so far; make_buffer(), make_event(), and
// a release() for each.
template <class Device>
class Objects {
 public:
  void obey(const std::string& command) {
    size_t count = 0;
    if (command == "buffers" && std::cin >> count) {
      make(buffers_, count, [&] { return device_.make_buffer(); });
    } else if (command == "events" && std::cin >> count) {
      make(events_, count, [&] { return device_.make_event(); });
    } else if (command == "time") {
      time_calls();
    } else if (command == "release") {
      for (; !events_.empty(); events_.pop_back()) device_.release(events_.back());
      for (; !buffers_.empty(); buffers_.pop_back()) device_.release(buffers_.back());
    } else {
      throw std::runtime_error("unknown command " + command);
    }
    device_.finish();
  }

 private:
  static constexpr int kBurst = 200;
  static constexpr int kBursts = 25;

  // A backlog would count as the objects' memory.
  template <class Handles, class Make>
  void make(Handles& handles, size_t count, const Make& make_one) {
    handles.reserve(handles.size() + count);
    for (size_t i = 1; i <= count; ++i) {
      handles.push_back(make_one());
      if (i % kBurst == 0) device_.finish();
    }
  }

  // With the wait, the time includes the service's share of calls that are posted.
  template <class Work>
  void time_bursts(const char* name, bool with_wait, const Work& work) {
    bench::report_median(name, kBursts, [&] {
      const double time = bench::microseconds_of([&] {
        for (int i = 0; i < kBurst; ++i) work();
        if (with_wait) device_.finish();
      });
      device_.finish();
      return time / kBurst;
    });
  }

  void time_calls() {
    bench::report_median("launch_and_wait", 2000, [&] {
      return bench::microseconds_of([&] {
        device_.launch();
        device_.finish();
      });
    });
    time_bursts("launch", false, [&] { device_.launch(); });
    time_bursts("buffer", true, [&] { device_.release(device_.make_buffer()); });
    time_bursts("event", true, [&] { device_.release(device_.make_event()); });
  }

  Device device_;
  std::vector<decltype(device_.make_buffer())> buffers_;
  std::vector<decltype(device_.make_event())> events_;
};

template <class Device>
int run_client(const char* name) {
  try {
    Objects<Device> objects;
    for (std::string command; std::cin >> command; std::cout << std::endl) objects.obey(command);
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s: %s\n", name, error.what());
    return 1;
  }
}

}  // namespace calrun::scale
