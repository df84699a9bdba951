#pragma once

#include <deque>
#include <map>
#include <mutex>
#include <vector>

#include "daemon/opencl/build_cache.h"
#include "daemon/opencl/resources.h"
#include "protocol/ipc/worker_page.h"

namespace calrun::worker::opencl {

// What all clients of this worker share: the drivers' platforms and devices, and the real contexts.
class DriverState {
 public:
  struct Platform {
    cl_platform_id id;
    std::vector<cl_device_id> devices;
  };

  explicit DriverState(WorkerCounters& counters);

  const std::vector<Platform>& all() const { return platforms_; }

  // The one real context for these devices, in whatever order. It stays for the worker's life, so that the next
  // client finds it warm. `properties` are whole pairs and lack the platform, which may be null.
  Owned<cl_context> context_for(cl_platform_id platform, std::vector<cl_device_id> devices,
                                std::vector<cl_context_properties> properties);

  // PoCL 3.1 goes on using a sub-device just after its commands complete and after its release, and a crash here would
  // be everybody's. So the worker holds the newest ones itself.
  void keep_for_a_while(cl_device_id sub_device);
  // Likewise, a thread of Intel's CPU runtime waits for itself if an out-of-order queue is released just as its last
  // kernel ends. A queue holds its context, so only those of shared contexts are kept.
  void keep_for_a_while(cl_command_queue unordered, cl_context context);

  // Whether clFlush waits for a command that a user event holds back. The driver is asked once.
  bool has_blocking_flush(const Queue& queue);

  bool is_root(cl_device_id device) const;
  BuildCache<Owned<cl_program>>& programs() { return programs_; }
  // False for a context that is one client's own.
  bool is_shared(cl_context context);

 private:
  template <class Handle>
  void keep_among_newest(Handle handle, std::deque<Owned<Handle>>& kept, size_t most);

  using ContextKey = std::pair<std::vector<cl_device_id>, std::vector<cl_context_properties>>;

  WorkerCounters& counters_;
  std::vector<Platform> platforms_;
  std::mutex mutex_;
  std::map<ContextKey, Owned<cl_context>> contexts_;
  std::mutex flush_mutex_;
  std::map<const SharedDevice*, bool> blocking_flushes_;
  std::deque<Owned<cl_device_id>> kept_sub_devices_;
  std::deque<Owned<cl_command_queue>> kept_queues_;
  static constexpr size_t kMostCachedPrograms = 128;
  static constexpr size_t kMostCachedSourceBytes = size_t{64} << 20;
  BuildCache<Owned<cl_program>> programs_{kMostCachedPrograms, kMostCachedSourceBytes};
};

}  // namespace calrun::worker::opencl
