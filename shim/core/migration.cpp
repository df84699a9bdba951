#include "shim/core/migration.h"

#include <sys/mman.h>

#include <map>
#include <vector>

#include "protocol/base/error.h"
#include "protocol/base/log.h"
#include "protocol/base/range_map.h"
#include "protocol/ipc/fields.h"
#include "shim/core/address_space.h"
#include "shim/core/page_faults.h"
#include "shim/core/per_process.h"

namespace calrun::shim {
namespace {

struct Migrations {
  struct Entry {
    uint64_t start;
    size_t size;
    std::shared_ptr<MigratingMemory> memory;
  };

  std::shared_ptr<MigratingMemory> find(const void* address) {
    const std::lock_guard lock(mutex);
    const Entry* entry = all.find(number_of(address));
    return entry != nullptr ? entry->memory : nullptr;
  }
  void note_place(const void* start, bool is_on_host) {
    const std::lock_guard lock(mutex);
    if (is_on_host) {
      on_host[start] = all.find(number_of(start))->memory;
    } else {
      on_host.erase(start);
    }
    has_any_on_host = !on_host.empty();
  }

  std::mutex mutex;
  RangeMap<Entry> all;
  // So that a launch that may use any of them pays only for those that move.
  std::map<const void*, std::shared_ptr<MigratingMemory>> on_host;
  std::atomic<bool> has_any_on_host{false};
};

void set_access(std::span<std::byte> pages, int protection) {
  if (mprotect(pages.data(), pages.size(), protection) != 0) throw_errno("cannot protect shared memory");
}

}  // namespace

std::shared_ptr<MigratingMemory> MigratingMemory::show(std::span<std::byte> addresses, Block pinned, Copy copy) {
  AddressSpace::show(pinned.data(), addresses.size(), number_of(addresses.data()));
  auto memory = std::make_shared<MigratingMemory>();
  memory->addresses_ = addresses;
  memory->pinned_ = std::move(pinned);
  memory->copy_ = std::move(copy);
  auto& migrations = per_process<Migrations>();
  {
    const std::lock_guard lock(migrations.mutex);
    migrations.all.add({number_of(addresses.data()), addresses.size(), memory});
  }
  const std::lock_guard lock(memory->mutex_);
  memory->open_pages();
  return memory;
}

void MigratingMemory::hide() {
  const std::lock_guard lock(mutex_);
  auto& migrations = per_process<Migrations>();
  is_on_host_ = false;
  snapshot_.reset();
  AddressSpace::hide(number_of(addresses_.data()), addresses_.size());
  pinned_ = {};
  migrations.note_place(addresses_.data(), false);
  const std::lock_guard erasing(migrations.mutex);
  migrations.all.erase(number_of(addresses_.data()));
}

void MigratingMemory::all_to_device() {
  Migrations* migrations = PerProcess<Migrations>::find();
  if (migrations == nullptr || !migrations->has_any_on_host) return;
  std::unique_lock lock(migrations->mutex);
  const auto on_host = migrations->on_host;
  lock.unlock();
  for (const auto& [start, memory] : on_host) memory->to_device();
}

void MigratingMemory::open_pages() {
  set_access(addresses_, PROT_READ | PROT_WRITE);
  snapshot_.emplace(addresses_);
  faults_on_host_ = 0;
  is_on_host_ = true;
  per_process<Migrations>().note_place(addresses_.data(), true);
}

void MigratingMemory::leave_host() {
  const std::lock_guard lock(mutex_);
  if (!is_on_host_) return;
  catch_page_faults(resolve_fault);
  snapshot_.reset();
  // First, so that another thread's write is either copied or waits.
  set_access(addresses_, PROT_NONE);
  try {
    copy_(pinned_.data(), Place::kDevice);
  } catch (const std::exception&) {
    open_pages();
    throw;
  }
  is_on_host_ = false;
  per_process<Migrations>().note_place(addresses_.data(), false);
}

bool MigratingMemory::return_to_host() {
  // More than there can be threads that faulted together. So the access is of a kind that the pages never allow.
  constexpr size_t kMostFaults = 1 << 16;
  const std::lock_guard lock(mutex_);
  if (!pinned_) return false;
  if (is_on_host_) return ++faults_on_host_ < kMostFaults;
  copy_(pinned_.data(), Place::kHost);
  open_pages();
  return true;
}

bool MigratingMemory::resolve_fault(const void* address) {
  Migrations* migrations = PerProcess<Migrations>::find();
  const auto memory = migrations != nullptr ? migrations->find(address) : nullptr;
  try {
    return memory && memory->return_to_host();
  } catch (const std::exception&) {
    // An access cannot fail in another way, and the old bytes would pass for a result.
    log::error("the shared memory at {} has been lost with the device, and the program touches it", address);
    return false;
  }
}

}  // namespace calrun::shim
