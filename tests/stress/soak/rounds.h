#pragma once

// What the soak test's program does, for any API: CLIENT SEED ROUNDS
// It prints an empty line for each round that it has checked, and after the last stays until its input ends.

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdio>
#include <deque>
#include <random>
#include <span>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

namespace calrun::soak {

// Launches cover whole groups of one size, because PoCL compiles a kernel anew for each size.
constexpr size_t kGroup = 64;

// Where the host has its data. Kernels work on kInPlace memory directly, so that needs no transfers.
enum class Memory { kOrdinary, kPinned, kInPlace };

struct Plan {
  explicit Plan(std::mt19937& random) {
    const auto up_to = [&](size_t most) { return 1 + random() % most; };
    const size_t size_class = up_to(10);
    // Inline, staged, and in chunks: up to 16 KiB, up to 1 MiB, and 2 to 10 MiB.
    count = kGroup * (size_class <= 6 ? up_to(64) : size_class <= 9 ? up_to(4096) : 8192 + up_to(32768));
    // The CPU runs the kernels, and the time is better spent in calrun.
    touched = std::min(count, kGroup * up_to(64));
    launches = static_cast<int>(up_to(12));
    memory = static_cast<Memory>(random() % 3);
    hold = std::chrono::microseconds(up_to(4) == 1 ? up_to(20'000) : 0);
    blocking = up_to(2) == 1;
    own_queue = up_to(2) == 1;
    waits_for_event = up_to(2) == 1;
    calls_back = up_to(2) == 1;
  }

  size_t bytes() const { return count * sizeof(int); }

  size_t count;
  size_t touched;
  int launches;
  Memory memory;
  std::chrono::microseconds hold;
  bool blocking;
  bool own_queue;
  bool waits_for_event;
  bool calls_back;
};

// A Job owns one round's objects, and its commands run in order:
//   Job(device, plan)   allocates the device's memory, and `pinned` unless the plan's memory is ordinary
//   hold(), let_go()    later commands wait until another thread lets them go
//   write(from), increment(), read(to), wait(), release()
//   call_back(listener) if the API has callbacks: calls listener.notify() after the commands so far
template <class Job>
class Round {
 public:
  Round(typename Job::Device& device, std::mt19937& random, uint32_t key)
      : plan_(random), key_(key), job_(device, plan_), ordinary_(plan_.memory == Memory::kOrdinary ? plan_.count : 0) {
    data_ = {ordinary_.empty() ? job_.pinned : ordinary_.data(), plan_.count};
  }

  void run() {
    for (size_t i = 0; i < data_.size(); ++i) data_[i] = initial(i);
    std::atomic<bool> is_held = plan_.hold.count() != 0;
    std::jthread opener;
    if (is_held) {
      job_.hold();
      opener = std::jthread([&] {
        std::this_thread::sleep_for(plan_.hold);
        is_held = false;
        job_.let_go();
      });
    }
    if (plan_.memory != Memory::kInPlace) job_.write(data_.data());
    for (int i = 0; i < plan_.launches; ++i) job_.increment();
    if (plan_.memory != Memory::kInPlace) job_.read(data_.data());
    bool expects_call = false;
    if constexpr (requires { job_.call_back(*this); }) {
      expects_call = plan_.calls_back;
      if (expects_call) job_.call_back(*this);
    }
    job_.wait();
    if (is_held) throw std::runtime_error("commands finished while they were held back");
    check("after the wait");
    while (expects_call && calls_ == 0) std::this_thread::sleep_for(std::chrono::microseconds(200));
  }

  // An exception ends the process from here too, with its message.
  void notify() noexcept {
    check("in the callback");
    ++calls_;
  }

  // Other rounds and other clients have come and gone meanwhile, and must have left this one's memory alone.
  void retire() {
    if (plan_.memory != Memory::kInPlace) {
      std::fill(data_.begin(), data_.end(), -1);
      job_.read(data_.data());
      job_.wait();
    }
    check("some rounds later");
    if (calls_ > 1) throw std::runtime_error("a callback ran twice");
    job_.release();
  }

 private:
  // Leaves room for the increments.
  int initial(size_t index) const { return static_cast<int>((key_ + static_cast<uint32_t>(index) * 2654435761U) >> 2); }

  void check(const char* when) const {
    for (size_t i = 0; i < data_.size(); ++i) {
      const int expected = initial(i) + (i < plan_.touched ? plan_.launches : 0);
      if (data_[i] == expected) continue;
      throw std::runtime_error(std::string("wrong result ") + when + ": item " + std::to_string(i) + " of " +
                               std::to_string(data_.size()) + " is " + std::to_string(data_[i]) + ", not " +
                               std::to_string(expected));
    }
  }

  Plan plan_;
  uint32_t key_;
  Job job_;
  std::vector<int> ordinary_;
  std::span<int> data_;
  std::atomic<int> calls_ = 0;
};

template <class Job>
int run_client(int count, char** arguments) {
  constexpr size_t kLiveRounds = 3;
  uint64_t number = 0;
  try {
    if (count != 3) throw std::runtime_error("give a seed and a number of rounds");
    std::mt19937 plans(std::stoul(arguments[1]));
    std::mt19937 keys(getpid());
    typename Job::Device device;
    // The last rounds are not retired, so a normal exit also leaves objects for the service to release.
    std::deque<Round<Job>> live;
    for (const uint64_t rounds = std::stoull(arguments[2]); number < rounds; ++number) {
      live.emplace_back(device, plans, keys()).run();
      if (live.size() > kLiveRounds) {
        live.front().retire();
        live.pop_front();
      }
      std::puts("");
      std::fflush(stdout);
    }
    std::getchar();
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "round %s: %s\n", std::to_string(number).c_str(), error.what());
    return 1;
  }
}

}  // namespace calrun::soak
