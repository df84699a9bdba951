// The benchmark's Level Zero program. It records lists for a queue, and copies through a synchronous immediate list.

#include <utility>

#include "tests/bench/workload.h"
#include "tests/level_zero/support/compute.h"

namespace calrun::test::ze {
namespace {

// A list's launches may overlap, so each has a slot of its own to add to. An item's value is its sum over the slots.
class LevelZeroDevice : Compute {
 public:
  LevelZeroDevice() {
    Ints start = bench::rising(bench::kItems);
    start.resize(kAllItems);
    copy(slots_, start.data(), kAllItems * sizeof(int));
    ok(zeKernelSetGroupSize(increment_, bench::kItems, 1, 1));
    append_increment(recorded_, 0);
    ok(zeCommandListClose(recorded_));
  }

  int add() {
    append_increment(list, appended_++);
    return 1;
  }
  void finish() {
    ok(zeCommandListClose(list));
    execute_and_wait(list);
    ok(zeCommandListReset(list));
    used_slots_ = std::max(used_slots_, std::exchange(appended_, 0));
  }
  int replay() {
    execute_and_wait(recorded_);
    return 1;
  }
  void launch_again() { append_launch(list, increment_, {1, 1, 1}); }
  void wait() { ok(zeCommandQueueSynchronize(queue, kForever)); }
  Ints read_items(size_t count) {
    finish();
    Ints all(used_slots_ * bench::kItems);
    copy(all.data(), slots_, all.size() * sizeof(int));
    Ints sums(count);
    for (size_t i = 0; i < all.size(); ++i) sums.at(i % bench::kItems) += all[i];
    return sums;
  }
  void read_first() {
    int value = 0;
    copy(&value, slots_, sizeof value);
  }

  int* make_large() { return allocate(Kind::kDevice, bench::kLargeSize / sizeof(int)); }
  void write_large(int* large, const int* from) { copy(large, from, bench::kLargeSize); }
  void read_large(const int* large, int* to) { copy(to, large, bench::kLargeSize); }

 private:
  static constexpr size_t kAllItems = size_t{bench::kStream} * bench::kItems;

  void append_increment(ze_command_list_handle_t to, size_t slot) {
    set_arguments(increment_, slots_ + slot * bench::kItems);
    append_launch(to, increment_, {1, 1, 1});
  }
  void execute_and_wait(ze_command_list_handle_t closed) {
    execute(queue, closed);
    ok(zeCommandQueueSynchronize(queue, kForever));
  }
  void copy(void* to, const void* from, size_t size) { append_copy(copies_, to, from, size); }

  int* slots_ = allocate(Kind::kDevice, kAllItems);
  ze_kernel_handle_t increment_ = make_kernel(load_module("basic.spv"), "increment");
  ze_command_list_handle_t recorded_ = make_list();
  ze_command_list_handle_t copies_ = make_immediate_list(ZE_COMMAND_QUEUE_MODE_SYNCHRONOUS);
  size_t appended_ = 0;
  size_t used_slots_ = 1;
};

}  // namespace
}  // namespace calrun::test::ze

int main(int count, char** arguments) {
  return calrun::bench::run_client<calrun::test::ze::LevelZeroDevice>(count, arguments);
}
