// The unified address space.

#include <sys/mman.h>

#include "tests/cuda/driver/memory.h"

namespace calrun::test_driver {
namespace {

auto& regions_by_base = immortal<std::map<CUdeviceptr, std::shared_ptr<Region>>>();

}  // namespace

std::shared_ptr<std::byte> map_pages(size_t size, int protection, size_t alignment) {
  require(size < (size_t{1} << 46), CUDA_ERROR_OUT_OF_MEMORY);
  const size_t length = size + alignment - kPageSize;
  void* start = mmap(nullptr, length, protection, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  require(start != MAP_FAILED, CUDA_ERROR_OUT_OF_MEMORY);
  return {pointer_to(round_up(address_of(start), alignment)), [=](std::byte*) { munmap(start, length); }};
}

std::shared_ptr<std::byte> new_backing(size_t size) {
  auto* data = static_cast<std::byte*>(malloc(size));
  require(data, CUDA_ERROR_OUT_OF_MEMORY);
  // Only the start, so that a large allocation costs nothing until it is used.
  memset(data, 0xcd, std::min(size, kPageSize));
  return {data, free};
}

void Charge::resize(size_t size) {
  const size_t used_by_others = device_.used_memory - size_;
  require(size <= device_memory() - used_by_others, CUDA_ERROR_OUT_OF_MEMORY);
  device_.used_memory = used_by_others + size;
  size_ = size;
}

Device& device_at(const CUmemLocation& location) {
  require(location.type == CU_MEM_LOCATION_TYPE_DEVICE);
  return device_at(location.id);
}

void grant_access(AccessMap& access, const CUmemAccessDesc* grants, size_t count) {
  require(grants || count == 0);
  AccessMap changed = access;
  for (const CUmemAccessDesc& grant : std::span(grants, count)) {
    require(grant.flags <= CU_MEM_ACCESS_FLAGS_PROT_READ || grant.flags == CU_MEM_ACCESS_FLAGS_PROT_READWRITE);
    changed[device_at(grant.location).ordinal] = grant.flags;
    if (grant.flags == CU_MEM_ACCESS_FLAGS_PROT_NONE) changed.erase(grant.location.id);
  }
  access = changed;
}

void Region::retire() {
  regions_by_base.erase(base);
  charge.reset();
  physical = nullptr;
}

CUmemAccess_flags Region::access_from(const Context& context) const {
  if (const auto granted = access.find(context.device.ordinal); granted != access.end()) return granted->second;
  switch (kind) {
    case Kind::kDevice:
    case Kind::kModuleOrArray:
      if (owner == &context || context.state.peers.contains(owner)) return CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
      [[fallthrough]];
    case Kind::kMapped:
      return CU_MEM_ACCESS_FLAGS_PROT_NONE;
    case Kind::kPooled:
      return pool_access(*this, context.device.ordinal);
    default:
      const bool read_only = kind == Kind::kRegistered && (host_flags & CU_MEMHOSTREGISTER_READ_ONLY);
      return read_only ? CU_MEM_ACCESS_FLAGS_PROT_READ : CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
  }
}

std::shared_ptr<Region> new_region(Region::Kind kind, size_t size, Device& device) {
  require(size > 0);
  auto region = std::make_shared<Region>();
  region->kind = kind;
  region->size = size;
  region->device = &device;
  if (kind == Region::Kind::kMapped || kind == Region::Kind::kRegistered) return region;
  if (kind == Region::Kind::kPinned || kind == Region::Kind::kManaged) {
    require(size <= 64 * device_memory(), CUDA_ERROR_OUT_OF_MEMORY);
    region->backing = region->addresses = map_pages(size, PROT_READ | PROT_WRITE);
  } else {
    require(size <= device_memory(), CUDA_ERROR_OUT_OF_MEMORY);
    if (kind != Region::Kind::kPooled) region->charge.emplace(device).resize(round_up(size, kTextureAlignment));
    region->addresses = map_pages(size, PROT_NONE);
    region->backing = new_backing(size);
  }
  region->base = address_of(region->addresses.get());
  return region;
}

void publish_region(const std::shared_ptr<Region>& region, Context* owner, Counted counted) {
  const auto next = regions_by_base.lower_bound(region->base);
  const bool overlaps = region_at(region->base) || (next != regions_by_base.end() && region->holds(next->first));
  const bool registering = region->kind == Region::Kind::kRegistered;
  require(!overlaps, registering ? CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED : CUDA_ERROR_INVALID_VALUE);
  regions_by_base.emplace(region->base, region);
  publish(region, owner, counted);
}

std::shared_ptr<Region> region_at(CUdeviceptr address) {
  auto found = regions_by_base.upper_bound(address);
  if (found == regions_by_base.begin()) return nullptr;
  return (--found)->second->holds(address) ? found->second : nullptr;
}

std::shared_ptr<Region> region_holding(CUdeviceptr address, size_t size) {
  auto first = region_at(address);
  require(first != nullptr);
  for (auto region = first; size > region->base + region->size - address;) {
    region = region_at(region->base + region->size);
    require(region && region->kind == Region::Kind::kMapped && first->kind == Region::Kind::kMapped);
  }
  return first;
}

std::span<std::byte> Window::from(CUdeviceptr address, Access access) {
  auto pane = std::find_if(panes_.begin(), panes_.end(), [&](const Pane& old) { return old.region->holds(address); });
  if (pane == panes_.end()) {
    const std::lock_guard lock(process().lock);
    const auto region = region_at(address);
    require(region != nullptr, CUDA_ERROR_ILLEGAL_ADDRESS);
    const CUmemAccess_flags rights = context_ ? region->access_from(*context_) : CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
    require(rights != CU_MEM_ACCESS_FLAGS_PROT_NONE, CUDA_ERROR_ILLEGAL_ADDRESS);
    pane = panes_.insert(pane, {region, rights == CU_MEM_ACCESS_FLAGS_PROT_READWRITE});
  }
  require(pane->writable || access == Access::kRead, CUDA_ERROR_ILLEGAL_ADDRESS);
  return std::span(pane->region->backing.get(), pane->region->size).subspan(address - pane->region->base);
}

std::byte* Window::at(CUdeviceptr address, size_t size, Access access) {
  const std::span<std::byte> rest = from(address, access);
  require(size <= rest.size(), CUDA_ERROR_ILLEGAL_ADDRESS);
  return rest.data();
}

}  // namespace calrun::test_driver
