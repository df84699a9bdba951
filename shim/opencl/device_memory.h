#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <set>

#include <optional>
#include "protocol/base/range_map.h"
#include "protocol/opencl/messages.h"
#include "shim/core/address_space.h"
#include "shim/core/migration.h"
#include "shim/core/pinned_segments.h"

namespace calrun::shim::opencl {

using calrun::opencl::NewAllocation;
class Client;

// SVM and USM that are allocations of the worker's driver, as on a GPU. They have the worker's addresses here too.
// Any thread may use it.
class DeviceMemory {
 public:
  struct Allocation {
    enum Kind { kCoarse, kHost, kShared, kDevice, kVariable };
    struct Mapping {
      size_t size;
      bool is_written;
    };

    Allocation(Kind its_kind, uint64_t its_start, size_t its_size) : kind(its_kind), start(its_start), size(its_size) {}
    // For coarse-grained SVM: where the driver finds the pages that maps show at this address.
    std::byte* shadow_of(const void* address);
    bool is_mapped();

    const Kind kind;
    const uint64_t start;
    const size_t size;
    std::shared_ptr<MigratingMemory> migrating;
    // Guards the rest.
    std::mutex mutex;
    // A host allocation's own, or the shadow.
    Block pages;
    std::optional<ForkSnapshot> snapshot;
    std::multimap<const void*, Mapping> mappings;
  };

  explicit DeviceMemory(Client& client) : client_(client) {}

  void* allocate(const NewAllocation& order, const cl_mem_properties_intel* properties);
  void* allocate_on_host(cl_context context, size_t size);
  void add_variable(uint64_t start, size_t size);
  // False if no allocation starts there.
  bool free(const void* start);

  // The allocation at this address, or null. Throws if these bytes run past its end.
  std::shared_ptr<Allocation> find(const void* start, size_t size = 0) {
    return has_been_used_.load(std::memory_order_relaxed) ? search(start, size) : nullptr;
  }
  bool has_host_pages() const { return has_host_pages_; }

  // Before a command is sent that uses this address, or may use any.
  void use(const void* address);
  void use_all();
  // Before a user event is set: the host may have touched what the commands behind it use.
  void use_again();

 private:
  struct Entry {
    uint64_t start;
    size_t size;
    std::shared_ptr<Allocation> allocation;
  };
  // A context knows only the pages that it has taken.
  struct HostPages {
    HostPages(Client& client, AddressSpace& addresses, const cl_context& context);
    PinnedSegments segments;
    Heap heap;
  };

  std::shared_ptr<Allocation> search(const void* start, size_t size);
  void claim(uint64_t start, size_t size);
  void* add(const std::shared_ptr<Allocation>& allocation);

  Client& client_;
  AddressSpace addresses_;
  std::atomic<bool> has_been_used_{false};
  std::atomic<bool> has_host_pages_{false};

  std::mutex host_mutex_;
  // Whichever allocates.
  cl_context context_ = nullptr;
  std::map<std::vector<uint64_t>, HostPages> host_pages_;

  std::mutex mutex_;
  RangeMap<Entry> allocations_;
  // What the commands use that may be waiting for user events.
  std::set<std::shared_ptr<MigratingMemory>> blocked_;
  bool may_all_be_blocked_ = false;
};

}  // namespace calrun::shim::opencl
