#include "daemon/opencl/driver_state.h"

#include <sched.h>

#include <algorithm>
#include <future>

#include "daemon/opencl/extensions.h"
#include "protocol/base/log.h"
#include "protocol/opencl/device_facts.h"

namespace calrun::worker::opencl {
namespace {

// The context is everybody's, so there is no telling whose error this is.
void CL_CALLBACK log_context_error(const char* description, const void* /*details*/, size_t /*size*/, void* /*user*/) {
  log::warning("the OpenCL driver says: {}", description);
}

// Threads that start meanwhile inherit a policy under which waking them does not preempt the waker. A CPU driver wakes
// its threads for each command, and they would otherwise take the session's core several times in every launch.
class BatchScheduling {
 public:
  BatchScheduling() : changed_(sched_getscheduler(0) == SCHED_OTHER && adopt(SCHED_BATCH)) {}
  BatchScheduling(const BatchScheduling&) = delete;
  BatchScheduling& operator=(const BatchScheduling&) = delete;
  ~BatchScheduling() {
    if (changed_) adopt(SCHED_OTHER);
  }

 private:
  static bool adopt(int policy) {
    const sched_param no_priority{};
    return sched_setscheduler(0, policy, &no_priority) == 0;
  }

  bool changed_;
};

bool try_blocked_flush(const Queue& like) {
  const Driver& cl = driver();
  auto* device = info<cl_device_id>(cl.clGetCommandQueueInfo, like.owned.get(), CL_QUEUE_DEVICE);
  const Owned queue(cl.clCreateCommandQueue(like.context, device, 0, nullptr));
  const Owned gate(cl.clCreateUserEvent(like.context, nullptr));
  cl_event awaited = gate.get();
  Owned<cl_event> marker;
  if (!queue || !gate || cl.clEnqueueMarkerWithWaitList(queue.get(), 1, &awaited, marker.receiver()) != CL_SUCCESS)
    return true;
  const std::future flushed = std::async(std::launch::async, cl.clFlush, queue.get());
  const bool blocks = flushed.wait_for(std::chrono::milliseconds(250)) != std::future_status::ready;
  cl.clSetUserEventStatus(awaited, CL_COMPLETE);
  flushed.wait();
  return blocks;
}

}  // namespace

bool DriverState::has_blocking_flush(const Queue& queue) {
  const std::lock_guard lock(flush_mutex_);
  const auto known = blocking_flushes_.find(&queue.device);
  if (known != blocking_flushes_.end()) return known->second;
  return blocking_flushes_.emplace(&queue.device, try_blocked_flush(queue)).first->second;
}

DriverState::DriverState(WorkerCounters& counters) : counters_(counters) {
  const BatchScheduling while_drivers_start;
  cl_uint count = 0;
  if (driver().clGetPlatformIDs(0, nullptr, &count) != CL_SUCCESS || count == 0) return;
  std::vector<cl_platform_id> ids(count);
  if (driver().clGetPlatformIDs(count, ids.data(), nullptr) != CL_SUCCESS) return;
  for (cl_platform_id id : ids) {
    const std::vector<cl_device_id>& devices =
        platforms_.emplace_back(Platform{id, all_devices_of(driver(), id)}).devices;
    adopt_extensions_of(id, devices);
  }
}

template <class Handle>
void DriverState::keep_among_newest(Handle handle, std::deque<Owned<Handle>>& kept, size_t most) {
  // Declared first, so that it is released after the lock.
  Owned<Handle> oldest;
  const std::lock_guard lock(mutex_);
  kept.push_back(Owned<Handle>::retained(handle));
  if (kept.size() <= most) return;
  oldest = std::move(kept.front());
  kept.pop_front();
}

void DriverState::keep_for_a_while(cl_device_id sub_device) {
  constexpr size_t kMostKept = 4096;
  keep_among_newest(sub_device, kept_sub_devices_, kMostKept);
}

void DriverState::keep_for_a_while(cl_command_queue unordered, cl_context context) {
  constexpr size_t kMostKept = 64;
  if (is_shared(context)) keep_among_newest(unordered, kept_queues_, kMostKept);
}

bool DriverState::is_root(cl_device_id device) const {
  return std::any_of(platforms_.begin(), platforms_.end(), [&](const Platform& platform) {
    return std::find(platform.devices.begin(), platform.devices.end(), device) != platform.devices.end();
  });
}

bool DriverState::is_shared(cl_context context) {
  const std::lock_guard lock(mutex_);
  return std::any_of(contexts_.begin(), contexts_.end(),
                     [&](const auto& entry) { return entry.second.get() == context; });
}

Owned<cl_context> DriverState::context_for(cl_platform_id platform, std::vector<cl_device_id> devices,
                                           std::vector<cl_context_properties> properties) {
  require(!devices.empty(), CL_INVALID_VALUE);
  // Naming the devices' own platform or none must lead to the same context.
  if (platform == nullptr)
    platform = info<cl_platform_id>(driver().clGetDeviceInfo, devices.front(), CL_DEVICE_PLATFORM);
  properties.insert(properties.end(), {CL_CONTEXT_PLATFORM, reinterpret_cast<cl_context_properties>(platform), 0});
  ContextKey key(devices, properties);
  std::sort(key.first.begin(), key.first.end());

  const std::lock_guard lock(mutex_);
  if (const auto found = contexts_.find(key); found != contexts_.end()) return found->second;
  cl_int status = CL_SUCCESS;
  Owned<cl_context> context(driver().clCreateContext(properties.data(), static_cast<cl_uint>(devices.size()),
                                                     devices.data(), log_context_error, nullptr, &status));
  require_success(status);
  ++counters_.contexts_created;
  log::info("created a real context on {} device(s)", devices.size());
  // Sub-devices belong to the client that made them, and go with it.
  constexpr size_t kMostShared = 256;
  if (contexts_.size() < kMostShared &&
      std::all_of(devices.begin(), devices.end(), [&](cl_device_id device) { return is_root(device); })) {
    contexts_.emplace(std::move(key), context);
  }
  return context;
}

}  // namespace calrun::worker::opencl
