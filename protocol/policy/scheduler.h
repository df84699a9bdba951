#pragma once

// Fair shares of a device. No API can preempt or reorder what a driver has queued, so under contention a client's
// launches reach the driver in batches, a few at a time, and a client that is outranked pauses between them.
// So does one that is at its compute limit.

#include <functional>
#include <mutex>

#include "protocol/ipc/waiting.h"
#include "protocol/policy/page.h"

namespace calrun::policy {

// For the supervisor, when the client in this slot has gone.
void forget_launches(Page& page, uint32_t slot);

// One client's side of that. Any thread may use it.
class Scheduler {
 public:
  // Says whether all launches before it have finished.
  using Fence = std::function<bool()>;

  Scheduler(Page& page, ClientRecord& record);

  // Counts a launch. If it begins a batch, the caller must call begin_batch() before it.
  bool begins_batch() {
    const uint32_t left = left_.load(std::memory_order_relaxed);
    if (left == 0 || is_idle()) return true;
    left_.store(left - 1, std::memory_order_relaxed);
    return false;
  }
  // `make_fence` may return a null one, if what is queued could be waiting for a later command of this client's.
  void begin_batch(Contention& device, const std::function<Fence()>& make_fence);

  template <class MakeFence>
  void before_launch(Contention& device, const MakeFence& make_fence) {
    if (begins_batch()) begin_batch(device, std::cref(make_fence));
  }
  void clear();

  // For a client that nothing else watches: the fence after its newest launch, and whether that has been passed.
  void follow(Fence fence);
  bool has_finished();

  // Is called again and again during a long pause. False ends it.
  std::function<bool(bool goes_on)> on_pause = [](bool /*goes_on*/) { return true; };

 private:
  struct Contenders {
    bool any = false;
    // How many times this client's share the highest of them has, or 1.
    uint32_t outranked_by = 1;
    // Whether one that outranks it is using the device right now.
    bool is_superior_busy = false;
    // Whether one of its own priority is quick.
    bool has_quick_peer = false;
  };

  // A client that waits for its work more often than this never meets a fence, unless it is outranked.
  static constexpr uint32_t kUsualBatch = 64;

  bool is_idle() const { return record_.running.load(std::memory_order_relaxed) == 0; }
  // Also notes that this client wants the device. A quick client lets its launches finish before they fill a batch, so
  // its speed depends on how much of the others' work is queued ahead.
  Contenders contend(Contention& device, Clock::time_point now, bool is_quick = false) const;
  // False if it takes too long.
  bool await(Contention& device, const Fence& fence, Clock::duration patience);
  // Returns whether the client's work has ended.
  bool keep_to_limit(Contention& device, const std::function<Fence()>& make_fence);
  void give_way(Contention& device, Clock::duration time) const;

  Page& page_;
  ClientRecord& record_;
  // The driver shares a device evenly among contexts, so a client with its own is held back only when outranked.
  const bool has_own_context_;
  // Threads that race on it only lengthen a batch.
  std::atomic<uint32_t> left_{0};
  std::mutex mutex_;
  uint32_t batch_ = kUsualBatch;
  uint32_t limited_batch_ = 1;
  bool was_outranked_ = false;
  bool was_idle_ = false;
  Clock::time_point batch_start_;
  Fence earlier_;
  // It took too long to wait for, so the client goes on unhindered until it is passed.
  Fence overdue_;
  Fence newest_;
};

}  // namespace calrun::policy
