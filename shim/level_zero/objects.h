#pragma once

// What the shim knows of the objects that this process has created.

#include <functional>
#include <unordered_map>

#include <map>
#include <set>
#include "shim/core/completion.h"
#include "shim/core/heap.h"
#include "shim/core/migration.h"
#include "shim/core/staging.h"
#include "shim/level_zero/entry.h"

namespace calrun::shim::level_zero {

using HostStep = std::shared_ptr<std::function<void()>>;

// The memory that has to be on the device when a kernel, or a regular list, is submitted.
struct SharedUse {
  // By the argument's index, or for a list by identity.
  std::map<uint64_t, std::shared_ptr<MigratingMemory>> memories;
  bool is_of_all = false;
};

// One structure for every kind, of which each uses a few fields. The API leaves it to the application to keep two
// threads from changing one object, so only the query's state has a lock.
struct Object {
  // Never the same twice, as a handle may be.
  uint64_t serial = 0;

  // A context or a list.
  ze_driver_handle_t driver = nullptr;

  // A queue or a list.
  bool is_queue = false;
  bool is_synchronous = false;
  bool is_immediate = false;
  bool is_closed = false;
  // It has kept a host step waiting for too long: see append_step().
  bool is_slow = false;
  std::vector<HostStep> steps;
  // The staging of a list's copies. The last is the largest.
  std::vector<std::shared_ptr<Window>> windows;

  // A module: the addresses of its variables that have been asked for.
  std::vector<const void*> variables;
  std::set<std::string> quiet_kernels;
  // A kernel.
  std::string name;
  ze_kernel_indirect_access_flags_t added_access = 0;
  bool forces_residency = false;
  // The sizes of its local arguments, and the groups that the driver has suggested with those, by the range.
  std::map<uint32_t, size_t> local_sizes;
  std::map<std::array<uint32_t, 3>, std::array<uint32_t, 3>> suggestions;
  // A kernel or a regular list.
  SharedUse shared;
  // Text that the application has pointers into.
  std::vector<std::string> texts;

  // An event or its pool: other processes can signal it.
  bool is_shared = false;
  // An event: it is signalled for sure while these two are equal, unless a command may reset it at any time.
  std::atomic<uint64_t> changes{1};
  std::atomic<uint64_t> changes_when_seen{0};
  std::atomic<bool> changes_unseen{false};
  // An event or a fence: while this is pending, it is not ready.
  std::mutex query_mutex;
  Completion query;

  ze_image_desc_t image{};
};

// Any thread may use it.
class Objects {
 public:
  Objects();

  Object& add(const void* handle);
  // Null if there is none.
  Object* find(const void* handle);
  // Throws the API's code for an invalid handle.
  Object& get(const void* handle);
  void remove(const void* handle, uint64_t serial);
  // The queues and immediate lists.
  std::vector<std::pair<Wait, const void*>> submitters();

 private:
  std::mutex mutex_;
  uint64_t made_ = 0;
  std::unordered_map<const void*, std::unique_ptr<Object>> objects_;
};

}  // namespace calrun::shim::level_zero
