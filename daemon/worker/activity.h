#pragma once

#include "daemon/worker/client_link.h"

namespace calrun::worker {

// Whether one queue of a client's may have a kernel running, so that a fault can be traced to the clients that had one.
// Any thread may use it.
class Activity {
 public:
  // A long call can fault too, but takes no device time.
  enum Place { kOnDevice, kOnHost };
  explicit Activity(std::shared_ptr<ClientLink> link, Place place = kOnDevice)
      : link_(std::move(link)), place_(place) {}
  Activity(const Activity&) = delete;
  Activity& operator=(const Activity&) = delete;
  ~Activity() { finish_through(UINT64_MAX); }

  // The numbers are those of the queue's commands, and rise from 1.
  void launch(uint64_t number = 1) {
    if (newest_.exchange(number) == 0) link_->count_running(1, place_ == kOnDevice);
  }
  void finish_through(uint64_t number = UINT64_MAX) {
    uint64_t newest = newest_.load();
    if (newest != 0 && newest <= number && newest_.compare_exchange_strong(newest, 0))
      link_->count_running(-1, place_ == kOnDevice);
  }

 private:
  std::shared_ptr<ClientLink> link_;
  Place place_;
  // The newest kernel, or 0 if all are known to have finished.
  std::atomic<uint64_t> newest_{0};
};

}  // namespace calrun::worker
