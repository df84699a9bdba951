// The soak test's Level Zero program. A round has an immediate list of its own, or records a list for a queue.

#include "tests/level_zero/support/compute.h"
#include "tests/stress/soak/rounds.h"

namespace calrun::test::ze {
namespace {

using soak::Memory;

class LevelZeroJob {
 public:
  struct Device : Compute {
    ze_kernel_handle_t increment = make_kernel(load_module("basic.spv"), "increment");
  };

  LevelZeroJob(Device& device, const soak::Plan& plan)
      : device_(device), plan_(plan), own_(device.device, device.context) {
    if (plan.own_queue) list_ = own_.make_immediate_list(ZE_COMMAND_QUEUE_MODE_ASYNCHRONOUS);
    if (plan.memory == Memory::kPinned) pinned = own_.allocate(Kind::kHost, plan.count);
    if (plan.memory == Memory::kInPlace) pinned = own_.allocate(Kind::kShared, plan.count);
    memory_ = plan.memory == Memory::kInPlace ? pinned : own_.allocate(Kind::kDevice, plan.count);
  }

  void hold() {
    gate_ = own_.make_gate();
    append_barrier(list_, {.after = gate_});
  }
  void let_go() { ok(zeEventHostSignal(gate_)); }
  void write(const int* from) { copy(memory_, from); }
  void increment() {
    set_arguments(device_.increment, memory_);
    append_launch(list_, device_.increment, {static_cast<uint32_t>(plan_.touched / kGroupSize), 1, 1});
    append_barrier(list_);
  }
  void read(int* to) { copy(to, memory_); }
  void wait() {
    ze_event_handle_t done = own_.make_event();
    append_barrier(list_, {.signal = done});
    if (plan_.own_queue) return wait_for(done);
    submit(own_.queue, list_);
    if (plan_.waits_for_event) wait_for(done);
    wait_for(own_.queue);
    ok(zeCommandListReset(list_));
  }

  void release() { ok(own_.release()); }

  int* pinned = nullptr;

 private:
  void copy(int* to, const int* from) {
    append_copy(list_, to, from, plan_.bytes());
    append_barrier(list_);
    if (plan_.blocking) wait();
  }

  Device& device_;
  const soak::Plan& plan_;
  Compute own_;
  ze_command_list_handle_t list_ = own_.list;
  ze_event_handle_t gate_ = nullptr;
  int* memory_ = nullptr;
};

}  // namespace
}  // namespace calrun::test::ze

int main(int count, char** arguments) {
  return calrun::soak::run_client<calrun::test::ze::LevelZeroJob>(count, arguments);
}
