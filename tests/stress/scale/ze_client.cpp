// The scale benchmark's Level Zero program. It launches through an immediate list, and takes events from pools.

#include "tests/level_zero/support/compute.h"
#include "tests/stress/scale/objects.h"

namespace calrun::test::ze {
namespace {

class LevelZeroObjects : Compute {
 public:
  LevelZeroObjects() { set_arguments(increment_, allocate_with(Kind::kDevice, bench::rising(bench::kItems))); }

  void launch() { append_launch(immediate_, increment_, {bench::kItems / kGroupSize, 1, 1}); }
  void finish() {
    append_barrier(immediate_, {.signal = done_});
    wait_for(done_);
    ok(zeEventHostReset(done_));
  }

  void* make_buffer() {
    void* made = nullptr;
    ok(try_allocate(Kind::kDevice, scale::kBufferSize, 0, &made));
    return made;
  }
  // Events are released in the reverse order of their making, so the live ones fill the first places.
  ze_event_handle_t make_event() {
    if (live_events_ == pools_.size() * kPoolSize) pools_.push_back(make_pool(kPoolSize));
    auto description = blank<ze_event_desc_t>();
    description.index = live_events_ % kPoolSize;
    return get<ze_event_handle_t>(zeEventCreate, pools_[live_events_++ / kPoolSize], &description);
  }
  void release(void* buffer) { ok(zeMemFree(context, buffer)); }
  void release(ze_event_handle_t event) {
    ok(zeEventDestroy(event));
    --live_events_;
  }

 private:
  static constexpr size_t kPoolSize = 1024;

  ze_kernel_handle_t increment_ = make_kernel(load_module("basic.spv"), "increment");
  ze_event_handle_t done_ = Compute::make_event();
  ze_command_list_handle_t immediate_ = make_immediate_list(ZE_COMMAND_QUEUE_MODE_ASYNCHRONOUS);
  std::vector<ze_event_pool_handle_t> pools_;
  size_t live_events_ = 0;
};

}  // namespace
}  // namespace calrun::test::ze

int main(int /*count*/, char** arguments) {
  return calrun::scale::run_client<calrun::test::ze::LevelZeroObjects>(*arguments);
}
