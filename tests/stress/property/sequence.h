#pragma once

// Draws a sequence of calls for each of several threads from a seed, and keeps a transcript that depends on nothing
// else. A thread's commands run in order, and it touches host memory only while none of them can.

#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <barrier>
#include <cstdio>
#include <cstring>
#include <deque>
#include <mutex>
#include <random>
#include <string>
#include <thread>
#include <vector>

// Makes the call, and puts it in the transcript.
#define CALL(function, ...) call(#function, function, __VA_ARGS__)

namespace calrun::test::property {

inline constexpr size_t kMiB = 1 << 20;
// More than the staging slots hold at once. It ends inside a page, so that an overrun reaches no other allocation.
inline constexpr size_t kCapacity = 9 * kMiB + 256;
// Host memory has room to spare, so that only the device's side of a transfer is ever out of range.
inline constexpr size_t kHostCapacity = kCapacity + 8192;
inline constexpr size_t kTallyItems = 64;

struct Range {
  size_t offset;
  size_t size;
};

// Addresses and handles differ from run to run, so they show only whether they are null.
template <class Value>
std::string describe(Value value) {
  // The last type is CUdeviceptr's, and not size_t's.
  if constexpr (std::is_pointer_v<Value> || std::is_null_pointer_v<Value> ||
                std::is_same_v<Value, unsigned long long>) {
    return value == Value{} ? "null" : "*";
  } else {
    return std::to_string(value);
  }
}

template <class First, class... Rest>
std::string describe(First first, Rest... rest) {
  return describe(first) + ", " + describe(rest...);
}

inline size_t digest_of(const char* data, size_t size) { return std::hash<std::string_view>()({data, size}); }

// One thread. Each API says what its steps are.
class Actor {
 public:
  Actor(unsigned seed, unsigned place) : place_(place), random_(uint64_t{seed} << 8 | place) {
    // Few, so that shapes repeat, and near the start, so that commands depend on each other.
    for (Range& shape : shapes_) {
      shape.offset = pick<size_t>({0, 0, 1, 128, 4 * below(64), below(256)});
      shape.size = pick<size_t>({1, 1 + below(64), 4 * (1 + below(1024)), (16 << 10) + below(2), 1 + below(256 << 10),
                                 128 * (1 + below(1024)), pick({kMiB, 2 * kMiB}) + below(2)});
    }
    shapes_[0].size = 2 * kMiB + 4 * (1 + below(7 * kMiB / 4));
  }
  virtual ~Actor() = default;

  void play(unsigned steps, Actor& next, std::barrier<>& meeting, std::mutex& tally_lock) {
    start();
    for (unsigned step = 1; step <= steps; ++step) {
      take_step(tally_lock);
      if (step % 50 == 0 || step == steps) hand_over(next, meeting);
    }
    {
      const std::lock_guard lock(tally_lock);
      read_tally();
    }
    note_digest(ordinary_.data(), kTallyItems * sizeof(int));
    stop();
  }

  const std::string& transcript() const { return transcript_; }

 protected:
  virtual void start() = 0;
  virtual void stop() = 0;
  // Queues a transfer, a launch or the like. It must not block while `held_`.
  virtual void command() = 0;
  // Makes, asks about or destroys an object.
  virtual void manage() = 0;
  // Waits for all of this thread's commands.
  virtual void settle() = 0;
  // Holds later commands back until `open_gate`, which any thread may call with this one as `owner`.
  virtual void close_gate() = 0;
  virtual void open_gate(Actor& owner) = 0;
  // Marks the end of the held commands with an event, and offers a buffer that they may use.
  virtual void offer() = 0;
  virtual void await_offer() = 0;
  // Takes the offered buffer in place of its own, and reads it into ordinary memory after the offered event.
  virtual void take_offer(Actor& owner) = 0;
  virtual void drop_gate() = 0;
  // The tally and its queue are all threads'. Additions commute, so their order does not show.
  virtual void add_to_tally() = 0;
  virtual void read_tally() = 0;

  size_t below(size_t limit) { return random_() % limit; }
  bool one_in(size_t chances) { return below(chances) == 0; }
  template <class Value>
  Value pick(std::initializer_list<Value> values) {
    return values.begin()[below(values.size())];
  }
  // A call gets at most one of the others, because no API says which of two faults is reported.
  template <class Value>
  Value mostly(Value usual, std::initializer_list<std::type_identity_t<Value>> others) {
    if (spoiled_ || !one_in(8)) return usual;
    spoiled_ = true;
    return pick(others);
  }

  Range valid_range() { return shapes_.at(below(shapes_.size())); }
  // An invalid one keeps its size where it can, to look like one that has succeeded.
  Range any_range() {
    const auto [offset, size] = valid_range();
    const Range last{kCapacity - size, size};
    const Range overrun = size == 1 ? Range{last.offset, 2} : Range{last.offset + 1, size};
    const Range range = mostly(Range{offset, size}, {{offset, 0}, last, overrun});
    note("range " + describe(range.offset, range.size));
    return range;
  }
  char* host_memory(bool pinned) {
    const auto offset = pick<size_t>({0, 0, 3, 4096});
    note((pinned ? "pinned " : "ordinary ") + describe(offset));
    return (pinned ? pinned_ : ordinary_.data()) + offset;
  }
  void scribble(char* data, size_t size) {
    std::array<uint64_t, 61> words{};
    for (uint64_t& word : words) word = random_();
    std::memcpy(data, words.data(), std::min(size, sizeof words));
    for (size_t done = sizeof words; done < size; done *= 2)
      std::memcpy(data + done, data, std::min(done, size - done));
  }

  void note(const std::string& line) { transcript_ += std::to_string(place_) + ": " + line + "\n"; }
  void note_digest(const char* data, size_t size) { note("digest " + describe(size, digest_of(data, size))); }
  // Whether it succeeded.
  bool noted(const std::string& name, int status, const std::string& arguments = "") {
    note(name + "(" + arguments + ") = " + std::to_string(status));
    spoiled_ = false;
    return status == 0;
  }
  template <class Function, class... Arguments>
  bool call(const char* name, Function* function, Arguments... arguments) {
    return noted(name, function(arguments...), describe(arguments...));
  }
  // The number of tries depends on timing, so only the last answer counts.
  template <class Query>
  void poll(const char* name, int not_ready, Query query) {
    int status = not_ready;
    while ((status = query()) == not_ready) std::this_thread::yield();
    noted(name, status);
  }

  const unsigned place_;
  bool held_ = false;
  bool spoiled_ = false;
  std::vector<char> ordinary_ = std::vector<char>(kHostCapacity);
  char* pinned_ = nullptr;

 private:
  void take_step(std::mutex& tally_lock) {
    const size_t choice = below(20);
    if (choice < 13) return command();
    if (choice < 16) return manage();
    if (choice < 18) return inspect(valid_range().size + 8192);
    if (choice == 18) {
      const std::lock_guard lock(tally_lock);
      return add_to_tally();
    }
    settle();
    hold();
    open_gate(*this);
    await_offer();
    inspect(valid_range().size);
    drop_gate();
  }

  void inspect(size_t size) {
    settle();
    if (one_in(16)) let_a_child_scribble();
    for (char* memory : {ordinary_.data(), pinned_}) note_digest(memory, size);
    scribble(host_memory(one_in(2)), valid_range().size);
  }

  void let_a_child_scribble() {
    const pid_t child = fork();
    if (child != 0) return void(waitpid(child, nullptr, 0));
    for (char* memory : {ordinary_.data(), pinned_}) scribble(memory, 8192);
    _exit(0);
  }

  void hold() {
    close_gate();
    held_ = true;
    for (size_t left = 1 + below(5); left > 0; --left) command();
    held_ = false;
    offer();
    // The held commands must see this.
    scribble(host_memory(one_in(2)), valid_range().size);
  }

  void hand_over(Actor& next, std::barrier<>& meeting) {
    // Some calls wait for the whole context, so no gate may stay closed while another thread still takes steps.
    settle();
    meeting.arrive_and_wait();
    hold();
    meeting.arrive_and_wait();
    // This wait can end only by another thread's call.
    if (place_ == 0) await_offer();
    open_gate(next);
    take_offer(next);
    inspect(kHostCapacity);
    meeting.arrive_and_wait();
    drop_gate();
  }

  std::mt19937_64 random_;
  std::array<Range, 8> shapes_{};
  std::string transcript_;
};

// All of `main`. The threads have one `Shared` between them.
template <class Shared, class ApiActor>
int run(int argc, char** argv) {
  if (argc < 2 || argc > 3) {
    std::fprintf(stderr, "usage: %s SEED [STEPS]\n", argv[0]);
    return 2;
  }
  constexpr unsigned kThreads = 3;
  const unsigned steps = argc == 3 ? std::stoul(argv[2]) : 200;
  Shared shared;
  std::deque<ApiActor> actors;
  for (unsigned place = 0; place < kThreads; ++place) actors.emplace_back(shared, std::stoul(argv[1]), place);
  std::barrier meeting(kThreads);
  std::mutex tally_lock;
  std::vector<std::thread> threads;
  threads.reserve(kThreads);
  for (unsigned place = 0; place < kThreads; ++place) {
    threads.emplace_back(
        [&, place] { actors[place].play(steps, actors[(place + 1) % kThreads], meeting, tally_lock); });
  }
  for (std::thread& thread : threads) thread.join();
  for (const Actor& actor : actors) std::fputs(actor.transcript().c_str(), stdout);
  return 0;
}

}  // namespace calrun::test::property
