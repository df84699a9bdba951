// The address space: what lies where, and who may touch it.

#include "tests/level_zero/driver/memory.h"

#include <sys/mman.h>

namespace calrun::ze_test {
namespace {

using AddressMap = std::map<const std::byte*, std::shared_ptr<Allocation>>;

std::shared_ptr<Allocation> allocation_in(const AddressMap& map, const void* pointer) {
  auto after = map.upper_bound(static_cast<const std::byte*>(pointer));
  if (after == map.begin()) return nullptr;
  const auto& allocation = (--after)->second;
  return allocation->offset_of(pointer) < allocation->size ? allocation : nullptr;
}

bool guards_device_memory() {
  static const bool guards = setting("CAL_TEST_ZE_NO_GUARD") != "1";
  return guards;
}

bool is_guarded(const Allocation& allocation) {
  return allocation.type == ZE_MEMORY_TYPE_DEVICE ? guards_device_memory() : allocation.is_on_device();
}

bool packs_small_allocations() {
  static const bool packs = setting("CAL_TEST_ZE_PACK") == "1";
  return packs;
}

bool reachable(const Allocation& allocation, const Use& use) {
  if (allocation.origin != Origin::kReserved || use.size == 0) return true;
  for (size_t at = use.offset / kDevicePage * kDevicePage; at < use.offset + use.size; at += kDevicePage) {
    const auto page = allocation.mapped.find(at);
    if (page == allocation.mapped.end() || page->second == ZE_MEMORY_ACCESS_ATTRIBUTE_NONE) return false;
    if (use.writes && page->second == ZE_MEMORY_ACCESS_ATTRIBUTE_READONLY) return false;
  }
  return true;
}

}  // namespace

Pages::Pages(size_t size, size_t alignment, bool shareable, const void* hint) : size_(round_up(size, kHostPage)) {
  constexpr int kFlags = MAP_ANONYMOUS | MAP_NORESERVE;
  require(size_ >= size && fits(size_, alignment, SIZE_MAX), ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY);
  void* room = mmap(const_cast<void*>(hint), size_ + alignment, PROT_NONE, kFlags | MAP_PRIVATE, -1, 0);
  require(room != MAP_FAILED, ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY);
  data_ = reinterpret_cast<std::byte*>(round_up(reinterpret_cast<uintptr_t>(room), alignment));
  const size_t before = data_ - static_cast<std::byte*>(room);
  if (before) munmap(room, before);
  munmap(data_ + size_, alignment - before);
  if (shareable && mmap(data_, size_, PROT_NONE, kFlags | MAP_SHARED | MAP_FIXED, -1, 0) == MAP_FAILED) {
    munmap(data_, size_);
    fail(ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY);
  }
}

Pages::Pages() : size_(kHostPage) {
  void* page = mmap(nullptr, size_, PROT_NONE, MAP_ANONYMOUS | MAP_NORESERVE | MAP_PRIVATE, -1, 0);
  require(page != MAP_FAILED, ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY);
  data_ = static_cast<std::byte*>(page);
}

Pages::~Pages() { munmap(data_, size_); }

void map_again(std::byte* source, size_t size, const void* destination) {
  require(mremap(source, 0, size, MREMAP_MAYMOVE | MREMAP_FIXED, destination) != MAP_FAILED,
          ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY);
}

void Allocation::protect() const {
  const bool open = users > 0 || !is_on_device() || (type == ZE_MEMORY_TYPE_DEVICE && !guards_device_memory());
  if (origin != Origin::kReserved) {
    mprotect(base, size, open ? PROT_READ | PROT_WRITE : PROT_NONE);
    return;
  }
  for (auto page = mapped.begin(); page != mapped.end();) {
    const auto [start, access] = *page;
    size_t end = start;
    for (; page != mapped.end() && page->first == end && page->second == access; ++page) end += kDevicePage;
    const int allowed = access == ZE_MEMORY_ACCESS_ATTRIBUTE_READWRITE ? PROT_READ | PROT_WRITE : PROT_READ;
    mprotect(base + start, end - start, open && access != ZE_MEMORY_ACCESS_ATTRIBUTE_NONE ? allowed : PROT_NONE);
  }
}

std::shared_ptr<Allocation> new_allocation(const std::shared_ptr<Context>& context, const Device* device,
                                           ze_memory_type_t type, Origin origin, size_t size, size_t alignment,
                                           const void* hint) {
  auto allocation = std::make_shared<Allocation>();
  allocation->context = context;
  allocation->device = device;
  allocation->type = type;
  allocation->origin = origin;
  allocation->size = size;
  if (allocation->is_callers()) {
    allocation->base = static_cast<std::byte*>(const_cast<void*>(hint));
    const auto next = context->adopted.lower_bound(allocation->base);
    require(!find_allocation(*context, hint) &&
            (next == context->adopted.end() || allocation->offset_of(next->first) >= size));
    context->adopted[allocation->base] = allocation;
    return allocation;
  }
  const bool shareable = type == ZE_MEMORY_TYPE_DEVICE && origin == Origin::kAllocated;
  if (shareable) allocation->charge.emplace(*device, size);
  // With a mapping for each, vm.max_map_count would allow only some 65,000 allocations.
  if (shareable && packs_small_allocations() && std::max(size, alignment) <= kHostPage) {
    allocation->pages.emplace();
  } else {
    allocation->pages.emplace(size, std::max(alignment, kHostPage), shareable, hint);
  }
  allocation->base = allocation->pages->data();
  allocation->protect();
  the<AddressMap>()[allocation->base] = allocation;
  return allocation;
}

void remove_allocation(Allocation& allocation) {
  allocation.context->resident.erase(&allocation);
  (allocation.is_callers() ? allocation.context->adopted : the<AddressMap>()).erase(allocation.base);
}

std::shared_ptr<Allocation> find_allocation(const Context& context, const void* pointer) {
  auto allocation = allocation_in(context.adopted, pointer);
  if (!allocation) allocation = allocation_in(the<AddressMap>(), pointer);
  // To Intel's driver, contexts are all one.
  return allocation && (allocation->context.get() == &context || driver().identity.is_card()) ? allocation : nullptr;
}

std::shared_ptr<Allocation> require_allocation(const Context& context, const void* pointer, size_t size) {
  auto allocation = find_allocation(context, pointer);
  require(allocation && fits(allocation->offset_of(pointer), size, allocation->size));
  return allocation;
}

void add_use(std::vector<Use>& uses, const Context& context, const void* pointer, size_t size, bool writes) {
  const auto allocation = find_allocation(context, pointer);
  if (!allocation) {
    const auto foreign = allocation_in(the<AddressMap>(), pointer);
    require(!foreign || foreign->type != ZE_MEMORY_TYPE_DEVICE);
    return;
  }
  require(allocation->is_callers() || fits(allocation->offset_of(pointer), size, allocation->size));
  uses.push_back({allocation, allocation->offset_of(pointer), size, writes});
}

void add_indirect_uses(std::vector<Use>& uses, const Context& context, ze_kernel_indirect_access_flags_t flags) {
  for (Allocation* allocation : context.resident) uses.push_back({allocation->weak_from_this()});
  if (!(flags & (ZE_KERNEL_INDIRECT_ACCESS_FLAG_DEVICE | ZE_KERNEL_INDIRECT_ACCESS_FLAG_SHARED))) return;
  for (const auto& [base, allocation] : the<AddressMap>()) {
    const auto flag = allocation->type == ZE_MEMORY_TYPE_DEVICE ? ZE_KERNEL_INDIRECT_ACCESS_FLAG_DEVICE
                                                                : ZE_KERNEL_INDIRECT_ACCESS_FLAG_SHARED;
    if (allocation->context.get() == &context && allocation->type != ZE_MEMORY_TYPE_HOST && (flags & flag))
      uses.push_back({allocation});
  }
  for (const auto& allocation : context.deferred_frees) uses.push_back({allocation});
}

Window::Window(const std::vector<Use>& uses) {
  for (const Use& use : uses) {
    open_.push_back(use.allocation.lock());
    require(open_.back() && reachable(*open_.back(), use), ZE_RESULT_ERROR_DEVICE_LOST);
  }
  for (const auto& allocation : open_) {
    if (allocation->users++ == 0 && is_guarded(*allocation)) {
      allocation->protect();
    }
  }
}

Window::~Window() {
  for (const auto& allocation : open_) {
    if (--allocation->users == 0 && is_guarded(*allocation)) {
      allocation->protect();
    }
  }
}

}  // namespace calrun::ze_test
