#include <sys/mman.h>

#include "tests/cuda/driver/memory.h"

namespace calrun::test_driver {
namespace {

struct Reservation : Object {
  std::shared_ptr<std::byte> addresses;
  size_t size = 0;
};

auto& reservations = immortal<std::map<CUdeviceptr, std::shared_ptr<Reservation>>>();

// Its mappings keep it after the last cuMemRelease.
struct PhysicalMemory : ObjectWith<CUmemGenericAllocationHandle, CUDA_ERROR_INVALID_VALUE> {
  explicit PhysicalMemory(Device& device) : charge(device) {}

  Charge charge;
  CUmemAllocationProp properties{};
  std::shared_ptr<std::byte> backing;
  int references = 1;
};

Device& device_for_properties(const CUmemAllocationProp* properties) {
  require(required(properties).type == CU_MEM_ALLOCATION_TYPE_PINNED);
  return device_at(properties->location);
}

// The mappings that make up exactly this range.
std::vector<std::shared_ptr<Region>> whole_mappings(CUdeviceptr address, size_t size) {
  require(size > 0);
  std::vector<std::shared_ptr<Region>> mappings;
  for (size_t offset = 0; offset < size; offset += mappings.back()->size) {
    const auto region = region_holding(address + offset, 1);
    require(region->kind == Region::Kind::kMapped && region->base == address + offset && region->size <= size - offset);
    mappings.push_back(region);
  }
  return mappings;
}

auto reservation_holding(CUdeviceptr address) {
  auto found = reservations.upper_bound(address);
  require(found != reservations.begin());
  --found;
  require(address - found->first < found->second->size);
  return found;
}

std::shared_ptr<std::byte> map_at_hint(CUdeviceptr hint, size_t size) {
  constexpr int kFlags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED_NOREPLACE;
  void* start = mmap(pointer_to(hint), size, PROT_NONE, kFlags, -1, 0);
  if (start == MAP_FAILED) return nullptr;
  return {static_cast<std::byte*>(start), [size](std::byte* mapped) { munmap(mapped, size); }};
}

}  // namespace

void cuMemGetAllocationGranularity(size_t* granularity, const CUmemAllocationProp* properties,
                                   CUmemAllocationGranularity_flags option) {
  device_for_properties(properties);
  require_flags(option, CU_MEM_ALLOC_GRANULARITY_RECOMMENDED);
  required(granularity) = kGranularity;
}

void cuMemAddressReserve(CUdeviceptr* address, size_t size, size_t alignment, CUdeviceptr hint,
                         unsigned long long flags) {
  require(address && flags == 0 && size > 0 && (size | hint) % kPageSize == 0 && std::popcount(alignment) <= 1);
  alignment = std::max(alignment, kGranularity);
  const auto reservation = std::make_shared<Reservation>();
  reservation->size = size;
  if (hint != 0 && hint % alignment == 0) reservation->addresses = map_at_hint(hint, size);
  if (!reservation->addresses) reservation->addresses = map_pages(size, PROT_NONE, alignment);
  *address = address_of(reservation->addresses.get());
  reservations.emplace(*address, reservation);
  publish(reservation, nullptr, Counted::kYes);
}

void cuMemAddressFree(CUdeviceptr address, size_t size) {
  const auto found = reservation_holding(address);
  require(found->first == address && found->second->size == size);
  for (size_t offset = 0; offset < size; offset += kGranularity) require(!region_at(address + offset));
  destroy(*found->second);
  reservations.erase(found);
}

void cuMemCreate(CUmemGenericAllocationHandle* handle, size_t size, const CUmemAllocationProp* properties,
                 unsigned long long flags) {
  require(handle && flags == 0 && size > 0 && size % kGranularity == 0);
  const auto memory = std::make_shared<PhysicalMemory>(device_for_properties(properties));
  require(properties->requestedHandleTypes == CU_MEM_HANDLE_TYPE_NONE, CUDA_ERROR_NOT_SUPPORTED);
  memory->charge.resize(size);
  memory->properties = *properties;
  memory->backing = new_backing(size);
  publish(memory, nullptr, Counted::kYes);
  *handle = memory->handle();
}

void cuMemRelease(CUmemGenericAllocationHandle handle) {
  const auto memory = lookup<PhysicalMemory>(handle);
  if (--memory->references == 0) destroy(*memory);
}

void cuMemRetainAllocationHandle(CUmemGenericAllocationHandle* handle, void* address) {
  const auto memory = std::static_pointer_cast<PhysicalMemory>(region_holding(address_of(address), 1)->physical);
  require(handle && memory);
  if (memory->references++ == 0) publish(memory, nullptr, Counted::kYes);
  *handle = memory->handle();
}

void cuMemGetAllocationPropertiesFromHandle(CUmemAllocationProp* properties, CUmemGenericAllocationHandle handle) {
  required(properties) = lookup<PhysicalMemory>(handle)->properties;
}

void cuMemMap(CUdeviceptr address, size_t size, size_t offset, CUmemGenericAllocationHandle handle,
              unsigned long long flags) {
  const auto memory = lookup<PhysicalMemory>(handle);
  require(flags == 0 && (address | size) % kGranularity == 0 && size <= memory->charge.size());
  require(offset == 0, CUDA_ERROR_NOT_SUPPORTED);
  const auto& [reservation_base, reservation] = *reservation_holding(address);
  require(size <= reservation_base + reservation->size - address);
  const auto region = new_region(Region::Kind::kMapped, size, device_at(memory->properties.location));
  region->base = address;
  region->backing = memory->backing;
  region->physical = memory;
  region->reservation_base = reservation_base;
  region->reservation_size = reservation->size;
  publish_region(region, nullptr, Counted::kYes);
}

void cuMemUnmap(CUdeviceptr address, size_t size) {
  for (const auto& region : whole_mappings(address, size)) destroy(*region);
}

void cuMemSetAccess(CUdeviceptr address, size_t size, const CUmemAccessDesc* grants, size_t count) {
  require(count > 0);
  for (const auto& region : whole_mappings(address, size)) grant_access(region->access, grants, count);
}

void cuMemGetAccess(unsigned long long* flags, const CUmemLocation* location, CUdeviceptr address) {
  const auto region = region_holding(address, 1);
  require(region->kind == Region::Kind::kMapped);
  AccessMap access = region->access;
  required(flags) = access[device_at(required(location)).ordinal];
}

}  // namespace calrun::test_driver
