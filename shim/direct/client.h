#pragma once

#include <unordered_map>

#include "protocol/ipc/shared_memory.h"
#include "protocol/policy/device_time.h"
#include "protocol/policy/tenant.h"
#include "shim/core/preferences.h"
#include "shim/direct/router.h"
#include "shim/direct/scoped_environment.h"

namespace calrun::shim {

using policy::SharedDevice;
using Charge = policy::Tenant::Charge;
using Fence = policy::Scheduler::Fence;

// The vendor's own function, with the program's arguments, for a hook to call.
template <class Result>
class VendorCall {
 public:
  template <class Function>
  VendorCall(const Function& function)
      : function_(&function), call_([](const void* held) { return (*static_cast<const Function*>(held))(); }) {}
  Result operator()() const { return call_(function_); }

 private:
  const void* function_;
  Result (*call_)(const void*);
};

// The charges of one kind of object, by handle. Any thread may use it.
class Charges {
 public:
  // `owner` is what takes the object with it when it is destroyed.
  void add(uint64_t handle, Charge charge, const void* owner = nullptr);
  Charge find(uint64_t handle);
  void erase(uint64_t handle);
  void erase_owned_by(const void* owner);

  // The charge ends if `free` returns 0. It is taken out first, because the handle may be another thread's at once.
  template <class Free>
  auto free(uint64_t handle, const Free& free) {
    std::unique_lock lock(mutex_);
    auto entry = entries_.extract(handle);
    lock.unlock();
    const auto status = free();
    lock.lock();
    if (status != 0 && entry) entries_.insert(std::move(entry));
    return status;
  }

 private:
  struct Entry {
    Charge charge;
    const void* owner;
  };

  std::mutex mutex_;
  std::unordered_map<uint64_t, Entry> entries_;
};

// This process as a direct client of the service, for one API. It needs nothing more of the service once it has
// joined. Any thread may use it.
class DirectClient {
 public:
  // Joins. If that fails, it has said why, once, and throws Disconnected.
  explicit DirectClient(const Router& router);

  // Those of the devices that its policy gives it, for which it waits if that says so. Throws Disconnected.
  std::vector<SharedDevice*> admit(const std::function<std::vector<SharedDevice*>()>& list_devices);

  void require_not_evicted() const {
    if (record.is_evicted.load(std::memory_order_relaxed)) [[unlikely]]
      fail_as_evicted();
  }

  // `find_device` and `make_fence` are called only now and then, and never for a lone client without a compute limit.
  template <class FindDevice, class MakeFence, class Result>
  Result launch(const FindDevice& find_device, const MakeFence& make_fence, VendorCall<Result> call) {
    const bool is_limited = record.compute_limit() != 0;
    if ((is_limited || page_.taken.load(std::memory_order_relaxed) > 1) && tenant.scheduler.begins_batch())
        [[unlikely]] {
      if (SharedDevice* device = find_device()) tenant.scheduler.begin_batch(device->contention, std::cref(make_fence));
    }
    note_work();
    const Result result = call();
    if (is_limited) [[unlikely]]
      follow(make_fence());
    return result;
  }

  // Runs a call that may wait for the device, so that the status can show it. Of several at once it shows the first.
  template <class Result>
  Result show_waiting(VendorCall<Result> call) {
    const bool is_first = record.waiting_since.load(std::memory_order_relaxed) == 0;
    if (is_first) record.waiting_since.store(policy::coarse_milliseconds(), std::memory_order_relaxed);
    const Result result = call();
    if (is_first) record.waiting_since.store(0, std::memory_order_relaxed);
    return result;
  }
  void note_end_of_work() {
    record.running.store(0, std::memory_order_relaxed);
    policy::end_device_time(page_, record);
  }
  // Only the driver knows whether other queues are still busy, so any wait counts as the end of the client's work.
  void note_wait() {
    record.waits.add_from_any_thread();
    note_end_of_work();
  }

  const Environment environment = current_environment();
  Settings settings;
  // False once the service has ended.
  bool has_service() const { return !wait_readable(socket_.get(), Timeout::zero()); }
  // If MPS was asked for, one of these is set.
  std::string mps_directory;
  std::string mps_problem;

 private:
  Descriptor shake_hands(const Router& router);
  [[noreturn]] void fail_as_evicted() const;
  void note_work() {
    record.running.store(1, std::memory_order_relaxed);
    policy::begin_device_time(record);
  }

  // A workload must not pay for the time after its work has ended, so under a limit a thread watches for that.
  void follow(Fence fence);
  void watch_work();

  const int32_t lost_;
  // The service learns from its closing that the process has ended or run another program.
  Descriptor socket_;
  uint32_t slot_ = 0;
  std::once_flag has_watcher_;
  std::atomic<uint32_t> is_followed_{0};
  SharedMemory memory_;
  policy::Page& page_;

 public:
  policy::ClientRecord& record;
  policy::DeviceRegistry registry;
  policy::Tenant tenant;
};

}  // namespace calrun::shim
