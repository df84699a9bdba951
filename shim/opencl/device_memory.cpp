#include "shim/opencl/device_memory.h"

#include <unistd.h>

#include "shim/opencl/marshallers.h"

namespace calrun::shim::opencl {
namespace {

Pages pages_of(const DeviceMemory::Allocation& allocation) {
  return pages_around({reinterpret_cast<std::byte*>(allocation.start), allocation.size});
}

}  // namespace

std::byte* DeviceMemory::Allocation::shadow_of(const void* address) {
  const std::lock_guard lock(mutex);
  if (!pages) {
    const Pages shown = pages_of(*this);
    Block made(Client::get().connection.staging(), shown.size());
    AddressSpace::show(made.data(), shown.size(), start);
    pages = std::move(made);
    snapshot.emplace(shown);
  }
  return pages.data() + (number_of(address) - start);
}

bool DeviceMemory::Allocation::is_mapped() {
  const std::lock_guard lock(mutex);
  return !mappings.empty();
}

DeviceMemory::HostPages::HostPages(Client& client, AddressSpace& addresses, const cl_context& context)
    : segments(
          client.connection.segments(), addresses,
          [&client, &context](const BlockRef& whole) {
            return client.call(Op::kPin, context->id, whole).payload.get<uint64_t>();
          },
          [&client](uint64_t address) { client.post(Op::kFree, address); }),
      heap(segments.supply(size_t{4} << 20, size_t{1} << 20)) {}

void* DeviceMemory::allocate(const NewAllocation& order, const cl_mem_properties_intel* properties) {
  Call call(Op::kAllocate);
  call.put_value(order);
  call.put_properties(properties);
  call.send();
  const auto start = call.reply().get<uint64_t>();
  const auto kind = order.usm_type == 0                          ? Allocation::kCoarse
                    : order.usm_type == CL_MEM_TYPE_SHARED_INTEL ? Allocation::kShared
                                                                 : Allocation::kDevice;
  const auto allocation = std::make_shared<Allocation>(kind, start, order.size);
  try {
    claim(start, order.size);
    if (kind == Allocation::kShared) {
      const Pages pages = pages_of(*allocation);
      Block block(client_.connection.staging(), pages.size());
      const auto copy = [&client = client_, start, ref = block.ref()](const std::byte* /*pages*/,
                                                                      MigratingMemory::Place to) {
        client.call(Op::kMigrate, start, ref,
                    to == MigratingMemory::Place::kDevice ? Direction::kToDevice : Direction::kToHost);
      };
      allocation->migrating = MigratingMemory::show(pages, std::move(block), copy);
    }
  } catch (const std::exception&) {
    client_.post(Op::kFree, start);
    throw;
  }
  return add(allocation);
}

void* DeviceMemory::allocate_on_host(cl_context context, size_t size) {
  if (!PinnedSegments::could_fit(size)) throw Failure(CL_OUT_OF_HOST_MEMORY);
  std::unique_lock lock(host_mutex_);
  context_ = context;
  Block block(host_pages_.try_emplace(context->identity_in_worker(), client_, addresses_, context_).first->second.heap,
              size);
  lock.unlock();
  block.show_to_application();
  const auto allocation = std::make_shared<Allocation>(Allocation::kHost, number_of(block.data()), size);
  allocation->pages = std::move(block);
  has_host_pages_ = true;
  return add(allocation);
}

void DeviceMemory::add_variable(uint64_t start, size_t size) {
  claim(start, size);
  add(std::make_shared<Allocation>(Allocation::kVariable, start, size));
}

void DeviceMemory::claim(uint64_t start, size_t size) {
  // Intel's device addresses are beyond any that a process can have.
  if (start >> 56 == 0 && !addresses_.claim(start, size))
    throw Error("the service's address for this memory is taken here, or past ulimit -v");
}

void* DeviceMemory::add(const std::shared_ptr<Allocation>& allocation) {
  const std::lock_guard lock(mutex_);
  allocations_.add({allocation->start, allocation->size, allocation});
  has_been_used_ = true;
  return reinterpret_cast<void*>(allocation->start);
}

bool DeviceMemory::free(const void* start) {
  const std::shared_ptr<Allocation> allocation = find(start);
  if (!allocation || allocation->start != number_of(start) || allocation->kind == Allocation::kVariable) return false;
  {
    const std::lock_guard lock(mutex_);
    allocations_.erase(allocation->start);
  }
  // Before the worker can give the addresses to another thread.
  if (allocation->migrating) allocation->migrating->hide();
  if (const std::lock_guard lock(allocation->mutex); allocation->snapshot) {
    allocation->snapshot.reset();
    AddressSpace::hide(allocation->start, pages_of(*allocation).size());
  }
  try {
    if (allocation->kind != Allocation::kHost) client_.post(Op::kFree, allocation->start);
  } catch (const Disconnected&) {
    // A program may still clean up.
  }
  return true;
}

std::shared_ptr<DeviceMemory::Allocation> DeviceMemory::search(const void* start, size_t size) {
  const std::lock_guard lock(mutex_);
  const Entry* entry = allocations_.find(number_of(start));
  if (entry == nullptr) return nullptr;
  require(size <= entry->start + entry->size - number_of(start), CL_INVALID_VALUE);
  return entry->allocation;
}

void DeviceMemory::use(const void* address) {
  const std::shared_ptr<Allocation> allocation = find(address);
  if (!allocation || !allocation->migrating) return;
  allocation->migrating->to_device();
  if (client_.unset_user_events() == 0) return;
  const std::lock_guard lock(mutex_);
  blocked_.insert(allocation->migrating);
}

void DeviceMemory::use_all() {
  if (!has_been_used_) return;
  MigratingMemory::all_to_device();
  const std::lock_guard lock(mutex_);
  if (client_.unset_user_events() != 0) may_all_be_blocked_ = true;
}

void DeviceMemory::use_again() {
  if (!has_been_used_) return;
  std::unique_lock lock(mutex_);
  const auto blocked = blocked_;
  const bool is_all = may_all_be_blocked_;
  if (client_.unset_user_events() == 0) {
    blocked_.clear();
    may_all_be_blocked_ = false;
  }
  lock.unlock();
  if (is_all) MigratingMemory::all_to_device();
  for (const auto& memory : blocked) memory->to_device();
}

}  // namespace calrun::shim::opencl
