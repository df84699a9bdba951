// Everyday work in Level Zero, on an immediate list as SYCL has it.

#include <utility>

#include "tests/bench/patterns.h"
#include "tests/level_zero/support/compute.h"

namespace calrun::test::ze {
namespace {

constexpr size_t kLargeSize = size_t{4} << 20;

class LevelZeroPatterns : public bench::Patterns, Compute {
 public:
  explicit LevelZeroPatterns(const char* chosen) : Patterns(chosen) {}

  void run() {
    launches();
    memory();
  }

 private:
  void finish() {
    append_barrier(now_, {done_});
    ok(zeEventHostSynchronize(done_, kForever));
    ok(zeEventHostReset(done_));
  }
  void time_queued(const std::function<void(int)>& operation) {
    time(operation, kBatch, [&] { finish(); });
  }
  void use(int* memory, uint32_t groups = 1, Order order = {}) {
    set_arguments(increment_, memory);
    append_launch(now_, increment_, {groups, 1, 1}, order);
  }

  void launches() {
    if (is("Submit and wait, with a suggested group size")) {
      time([&](int) {
        std::array<uint32_t, 3> size{};
        ok(zeKernelSuggestGroupSize(increment_, kGroupSize, 1, 1, size.data(), &size[1], &size[2]));
        ok(zeKernelSetGroupSize(increment_, size[0], size[1], size[2]));
        use(buffer_, 1, {done_});
        ok(zeEventHostSynchronize(done_, kForever));
        ok(zeEventQueryStatus(done_));
        ok(zeEventHostReset(done_));
      });
    }
    if (is("Launches whose range and pointer are new each time"))
      time_queued([&](int i) { use(buffer_ + i % 99991, 1 + i % 13); });
    if (is("A new event for each launch")) {
      ze_event_pool_handle_t pool = make_pool(kBatch);
      std::vector<ze_event_handle_t> events;
      time(
          [&](int i) {
            const ze_event_desc_t description{ZE_STRUCTURE_TYPE_EVENT_DESC, nullptr, static_cast<uint32_t>(i % kBatch),
                                              0, 0};
            ok(zeEventCreate(pool, &description, &events.emplace_back()));
            use(buffer_, 1, {events.back()});
          },
          kBatch,
          [&] {
            finish();
            for (ze_event_handle_t event : std::exchange(events, {})) ok(zeEventDestroy(event));
          });
    }
    if (is("Fills with a new value each"))
      time_queued(
          [&](int i) { ok(zeCommandListAppendMemoryFill(now_, buffer_, &i, sizeof i, 256, nullptr, 0, nullptr)); });
  }

  void memory() {
    if (is("Allocate, launch and free")) {
      time([&](int) {
        void* temporary = nullptr;
        ok(try_allocate(Kind::kDevice, 4096, 0, &temporary));
        use(static_cast<int*>(temporary));
        finish();
        ok(zeMemFree(context, temporary));
      });
    }
    if (is("A loop of launches over shared memory, which the host then reads")) {
      int* shared = allocate(Kind::kShared, kLargeSize / sizeof(int));
      time([&](int) { use(shared); }, kBatch,
           [&] {
             finish();
             ++shared[0];
           });
    }
    for (const Kind kind : {Kind::kOrdinary, Kind::kHost}) {
      for (const bench::Size size : {bench::Size{"4 KiB", 4096}, bench::Size{"4 MiB", kLargeSize}}) {
        if (!is(std::string("Write ") + size.name + " of " + (kind == Kind::kHost ? "host" : "ordinary") +
                " memory, and read it back"))
          continue;
        char* host = allocate<char>(kind, size.bytes);
        time([&](int) {
          append_copy(now_, buffer_, host, size.bytes);
          append_barrier(now_);
          append_copy(now_, host, buffer_, size.bytes);
          finish();
        });
      }
    }
  }

  int* buffer_ = allocate(Kind::kDevice, kLargeSize / sizeof(int));
  ze_kernel_handle_t increment_ = make_kernel(load_module("basic.spv"), "increment");
  ze_event_handle_t done_ = make_event();
  ze_command_list_handle_t now_ = make_immediate_list(ZE_COMMAND_QUEUE_MODE_ASYNCHRONOUS);
};

}  // namespace
}  // namespace calrun::test::ze

int main(int count, char** arguments) {
  return calrun::bench::run_patterns<calrun::test::ze::LevelZeroPatterns>(count, arguments);
}
