#include "shim/cuda/direct/checkpoints.h"

#include <thread>

#include "protocol/base/log.h"
#include "shim/core/first_time.h"
#include "shim/core/threads.h"
#include "shim/cuda/direct/hooks.h"
#include "shim/cuda/direct/process.h"

namespace calrun::shim::cuda {

using namespace std::chrono_literals;

Checkpoints::Checkpoints(DirectProcess& process) : Suspension(process.tenant), process_(process) {
  if (policy_.suspends_itself() && !Gate::is_needed)
    throw Error("set CAL_SUSPEND_AFTER and CAL_OVERSUBSCRIBE before the first CUDA call");
  // The driver cannot end while it is suspended, and is not to be suspended while it ends.
  at_exit([this] {
    const std::lock_guard lock(mutex_);
    is_ending_ = true;
    own_.refuses_until = INT64_MAX;
    run_and_log([&] { resume(); });
  });
  start_thread("calrun-suspend", [this] { listen(); });
}

void Checkpoints::listen() {
  for (;;) {
    const uint32_t heard = page_.announcements;
    std::unique_lock lock(mutex_);
    if (is_ending_) return;
    Timeout longest = kForever;
    run_and_log([&] {
      // Nobody is left to resume it.
      if (is_held() && !process_.has_service()) own_.is_held = false;
      obey();
      // Without a gate, no call would.
      if (!is_held() && !policy_.suspends_itself()) resume();
      if (!policy_.suspends_itself() || is_suspended()) return;
      note_idle(!has_been_called_.exchange(false) && calls_inside_ == 0);
      longest = std::min<Timeout>(suspend_if_idle(), own_.idle_since != 0 ? 100ms : 20ms);
    });
    if (has_orders(record_)) longest = 10ms;
    if (is_suspended()) longest = std::min<Timeout>(longest, 250ms);
    lock.unlock();
    futex_wait(page_.announcements, heard, longest);
  }
}

// Either a call sees the gate closed, or whoever closes it sees the call.
void Checkpoints::enter() {
  for (++calls_inside_; is_gate_closed_; ++calls_inside_) {
    --calls_inside_;
    const std::lock_guard lock(mutex_);
    run_and_log([&] { resume(); });
  }
  if (has_been_called_.load(std::memory_order_relaxed)) return;
  has_been_called_ = true;
  own_.idle_since = 0;
}

void Checkpoints::close_gate(Timeout patience) {
  is_gate_closed_ = policy_.suspends_itself();
  for (const Clock::time_point start = Clock::now(); calls_inside_ != 0; std::this_thread::sleep_for(200us)) {
    if (Clock::now() - start < patience) continue;
    is_gate_closed_ = false;
    throw Refusal("a call of its own does not return", true);
  }
}

template <class Action>
auto Checkpoints::outside_call(const Action& action) {
  leave();
  const std::shared_ptr<void> return_to_call(this, [](Checkpoints* checkpoints) { checkpoints->enter(); });
  const std::lock_guard lock(mutex_);
  return action();
}

CUresult Checkpoints::allocate(const policy::SharedDevice& device, size_t bytes,
                               const std::function<CUresult()>& call) {
  if (policy_.oversubscribes == 0) return call();
  if (bytes != 0) outside_call([&] { make_room(device, bytes, CUDA_ERROR_OUT_OF_MEMORY); });
  CUresult status = call();
  while (status == CUDA_ERROR_OUT_OF_MEMORY && outside_call([&] { return make_more_room(true); })) status = call();
  return status;
}

std::string Checkpoints::move_out(Timeout patience) {
  if (vendor.cuCheckpointProcessLock == nullptr)
    throw Refusal("its driver has no checkpoint calls, which came with 570");
  if (is_ending_) throw Refusal("it is ending");
  if (const char* why = process_.obstacle_to_checkpoint) throw Refusal(why);
  if (process_.captures != 0) throw Refusal("it is capturing a graph", true);
  require_room_on_host(record_.memory);
  close_gate(patience);
  CUcheckpointLockArgs limit{};
  limit.timeoutMs = static_cast<unsigned>(patience / 1ms);
  CUresult status = vendor.cuCheckpointProcessLock(getpid(), &limit);
  move_start_ = policy::microseconds_now();
  CUcheckpointCheckpointArgs none{};
  if (status == CUDA_SUCCESS && (status = vendor.cuCheckpointProcessCheckpoint(getpid(), &none)) != CUDA_SUCCESS) {
    CUcheckpointUnlockArgs plain{};
    vendor.cuCheckpointProcessUnlock(getpid(), &plain);
  }
  if (status != CUDA_SUCCESS) {
    is_gate_closed_ = false;
    if (status == CUDA_ERROR_NOT_READY) throw Refusal("its queued work does not end", true);
    throw Refusal(text("its driver's checkpoint fails with error {}", static_cast<int>(status)));
  }
  process_.note_end_of_work();
  on_host_.push_back(tenant_.count_on_host(record_.memory));
  for (const policy::SharedDevice* device : process_.devices)
    on_host_.push_back(tenant_.count_as_suspended(*device, record_.memory_on[device->index]));
  return {};
}

bool Checkpoints::move_in() {
  CUcheckpointRestoreArgs in_place{};
  if (const CUresult status = vendor.cuCheckpointProcessRestore(getpid(), &in_place)) {
    // Its memory is still on the host, so this is tried again.
    if (status != CUDA_ERROR_OUT_OF_MEMORY)
      remark(text("this process stays suspended: its driver's restore fails with error {}", static_cast<int>(status)));
    return false;
  }
  CUcheckpointUnlockArgs plain{};
  vendor.cuCheckpointProcessUnlock(getpid(), &plain);
  on_host_.clear();
  has_been_called_ = true;
  is_gate_closed_ = false;
  return true;
}

bool Checkpoints::pause(Timeout time) {
  std::this_thread::sleep_for(time);
  if (is_held() && !process_.has_service()) own_.is_held = false;
  return true;
}

void Checkpoints::remark(const std::string& line) {
  if (is_first_time(line)) log::warning("{}", line);
}

}  // namespace calrun::shim::cuda
