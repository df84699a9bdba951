#pragma once

// Fair turns on a device. No API can preempt or reorder what a driver has queued, so under contention a client's
// launches reach the driver in batches, a few at a time, and a client that is outranked pauses between them.

#include <functional>
#include <mutex>

#include "protocol/waiting.h"
#include "protocol/worker_page.h"

namespace calrun::worker {

// Who has launched on one device of late. Any thread may use it.
class Contention {
 public:
  struct Rivals {
    bool any = false;
    // How many times the asker's share the highest of them has, or 1.
    uint32_t outranked_by = 1;
    // Whether one that outranks the asker is using the device right now.
    bool is_superior_busy = false;
    // Whether one of the asker's own priority is quick.
    bool has_quick_peer = false;
  };

  // Also notes that the asker wants the device. A quick client lets its launches finish before they fill a batch, so
  // its speed depends on how much of the others' work is queued ahead.
  Rivals rivals_of(const ClientRecord& asker, Clock::time_point now, bool is_quick = false);
  void forget(const ClientRecord& client);

 private:
  struct Sighting {
    const ClientRecord* client = nullptr;
    Clock::time_point time{};

    bool is_rival_of(const ClientRecord& asker, Clock::time_point now) const;
  };

  std::mutex mutex_;
  // For each priority, the last two clients, the newer first.
  std::array<std::array<Sighting, 2>, kPriorityNames.size()> seen_;
  std::array<Sighting, kPriorityNames.size()> last_quick_;
};

// One client's side of that. For the session's thread only.
class Turns {
 public:
  // Says whether all launches before it have finished.
  using Fence = std::function<bool()>;

  explicit Turns(const ClientRecord& record) : record_(record) {}

  // `make_fence` may return a null one, if what is queued could be waiting for a later command of this client's.
  template <class MakeFence>
  void before_launch(Contention& device, const MakeFence& make_fence) {
    const bool is_idle = record_.running.load(std::memory_order_relaxed) == 0;
    if (is_idle || left_ == 0) begin_batch(device, is_idle, std::cref(make_fence));
    --left_;
  }
  void clear() { earlier_ = overdue_ = nullptr; }

 private:
  // A client that waits for its work more often than this never meets a fence, unless it is outranked.
  static constexpr uint32_t kUsualBatch = 64;
  // Short launches can overlap on a device, so even beside a quick peer some are let through together.
  static constexpr uint32_t kLeastBesideQuick = 4;

  void begin_batch(Contention& device, bool is_idle, const std::function<Fence()>& make_fence);
  void await(Contention& device, const Fence& fence);
  void give_way(Contention& device, Clock::duration time) const;

  const ClientRecord& record_;
  uint32_t batch_ = kUsualBatch;
  uint32_t left_ = 0;
  bool was_outranked_ = false;
  bool was_idle_ = false;
  Clock::time_point batch_start_;
  Fence earlier_;
  // It took too long to wait for, so the client goes on unhindered until it is passed.
  Fence overdue_;
};

}  // namespace calrun::worker
