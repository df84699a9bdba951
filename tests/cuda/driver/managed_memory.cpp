// Managed memory never moves here. Its advice and prefetches are recorded for each page, to be queried.

#include "tests/cuda/driver/memory.h"
#include "tests/cuda/driver/streams.h"

namespace calrun::test_driver {
namespace {

std::span<ManagedPage> managed_pages(CUdeviceptr address, size_t size) {
  const auto region = region_holding(address, size);
  require(size > 0 && region->kind == Region::Kind::kManaged);
  region->pages.resize(round_up(region->size, kPageSize) / kPageSize);
  const size_t offset = address - region->base;
  return {&region->pages[offset / kPageSize], &region->pages[(offset + size - 1) / kPageSize] + 1};
}

CUmemLocation checked_location(CUmemLocation location) {
  if (location.type == CU_MEM_LOCATION_TYPE_HOST) return {location.type, CU_DEVICE_CPU};
  if (location.type == CU_MEM_LOCATION_TYPE_HOST_NUMA_CURRENT) return {CU_MEM_LOCATION_TYPE_HOST_NUMA, 0};
  if (location.type == CU_MEM_LOCATION_TYPE_HOST_NUMA) {
    require(location.id == 0);
  } else {
    device_at(location);
  }
  return location;
}

CUmemLocation location_of_device(CUdevice device) {
  return {device == CU_DEVICE_CPU ? CU_MEM_LOCATION_TYPE_HOST : CU_MEM_LOCATION_TYPE_DEVICE, device};
}

CUdevice device_of_location(const CUmemLocation& location) {
  if (location.type == CU_MEM_LOCATION_TYPE_INVALID) return CU_DEVICE_INVALID;
  return location.type == CU_MEM_LOCATION_TYPE_DEVICE ? location.id : CU_DEVICE_CPU;
}

// What holds for every one of the pages.
ManagedPage common_to(std::span<const ManagedPage> pages) {
  ManagedPage common = pages.front();
  const auto merge = [](CUmemLocation& kept, const CUmemLocation& other) {
    if (kept.type != other.type || kept.id != other.id) kept = {};
  };
  for (const ManagedPage& page : pages) {
    common.read_mostly &= page.read_mostly;
    common.accessed_by &= page.accessed_by;
    merge(common.preferred, page.preferred);
    merge(common.last_prefetch, page.last_prefetch);
  }
  return common;
}

int scalar_range_attribute(const ManagedPage& common, CUmem_range_attribute attribute) {
  switch (attribute) {
    case CU_MEM_RANGE_ATTRIBUTE_READ_MOSTLY:
      return common.read_mostly;
    case CU_MEM_RANGE_ATTRIBUTE_PREFERRED_LOCATION:
      return device_of_location(common.preferred);
    case CU_MEM_RANGE_ATTRIBUTE_PREFERRED_LOCATION_TYPE:
      return common.preferred.type;
    case CU_MEM_RANGE_ATTRIBUTE_PREFERRED_LOCATION_ID:
      return common.preferred.id;
    case CU_MEM_RANGE_ATTRIBUTE_LAST_PREFETCH_LOCATION:
      return device_of_location(common.last_prefetch);
    case CU_MEM_RANGE_ATTRIBUTE_LAST_PREFETCH_LOCATION_TYPE:
      return common.last_prefetch.type;
    case CU_MEM_RANGE_ATTRIBUTE_LAST_PREFETCH_LOCATION_ID:
      return common.last_prefetch.id;
    default:
      fail(CUDA_ERROR_INVALID_VALUE);
  }
}

}  // namespace

void cuMemAdvise_v2(CUdeviceptr address, size_t size, CUmem_advise advice, CUmemLocation location) {
  current_context();
  require(advice >= CU_MEM_ADVISE_SET_READ_MOSTLY && advice <= CU_MEM_ADVISE_UNSET_ACCESSED_BY);
  const bool about_access = advice >= CU_MEM_ADVISE_SET_ACCESSED_BY;
  if (about_access || advice == CU_MEM_ADVISE_SET_PREFERRED_LOCATION) location = checked_location(location);
  require(!about_access || location.type != CU_MEM_LOCATION_TYPE_HOST_NUMA);
  const uint64_t accessor = about_access ? uint64_t{1} << (location.id + 1) : 0;
  for (ManagedPage& page : managed_pages(address, size)) {
    if (advice <= CU_MEM_ADVISE_UNSET_READ_MOSTLY) page.read_mostly = advice == CU_MEM_ADVISE_SET_READ_MOSTLY;
    if (advice == CU_MEM_ADVISE_SET_PREFERRED_LOCATION) page.preferred = location;
    if (advice == CU_MEM_ADVISE_UNSET_PREFERRED_LOCATION) page.preferred = {};
    if (advice == CU_MEM_ADVISE_SET_ACCESSED_BY) page.accessed_by |= accessor;
    if (advice == CU_MEM_ADVISE_UNSET_ACCESSED_BY) page.accessed_by &= ~accessor;
  }
}

void cuMemAdvise(CUdeviceptr address, size_t size, CUmem_advise advice, CUdevice device) {
  test_driver::cuMemAdvise_v2(address, size, advice, location_of_device(device));
}

void cuMemPrefetchAsync_v2(CUdeviceptr address, size_t size, CUmemLocation location, unsigned flags, CUstream handle) {
  const auto stream = use_stream(handle);
  forbid_capture_of(*stream);
  require(flags == 0);
  location = checked_location(location);
  for (ManagedPage& page : managed_pages(address, size)) page.last_prefetch = location;
  stream->enqueue(nullptr);
}

void cuMemPrefetchAsync(CUdeviceptr address, size_t size, CUdevice device, CUstream stream) {
  test_driver::cuMemPrefetchAsync_v2(address, size, location_of_device(device), 0, stream);
}

void cuMemPrefetchBatchAsync(CUdeviceptr* addresses, size_t* sizes, size_t count, CUmemLocation* locations,
                             size_t* first_indices, size_t location_count, unsigned long long flags, CUstream stream) {
  require(addresses && sizes && locations && first_indices && flags == 0 && !find_stream(stream)->is_legacy());
  require(location_count > 0 && first_indices[0] == 0 && first_indices[location_count - 1] < count);
  for (size_t i = 0, current = 0; i < count; ++i) {
    if (current + 1 < location_count && first_indices[current + 1] == i) ++current;
    test_driver::cuMemPrefetchAsync_v2(addresses[i], sizes[i], locations[current], 0, stream);
  }
}

// With concurrent managed access, an attachment restricts nothing.
void cuStreamAttachMemAsync(CUstream handle, CUdeviceptr address, size_t size, unsigned flags) {
  const auto stream = use_stream(handle);
  forbid_capture_of(*stream);
  const auto region = region_holding(address, 1);
  require(region->kind == Region::Kind::kManaged && region->base == address && (size == 0 || size == region->size));
  require(flags == CU_MEM_ATTACH_GLOBAL || flags == CU_MEM_ATTACH_HOST ||
          (flags == CU_MEM_ATTACH_SINGLE && !stream->is_legacy()));
  stream->enqueue(nullptr);
}

void cuMemRangeGetAttribute(void* data, size_t data_size, CUmem_range_attribute attribute, CUdeviceptr address,
                            size_t size) {
  const ManagedPage common = common_to(managed_pages(address, size));
  require(data && data_size > 0 && data_size % sizeof(int) == 0);
  std::vector<int> values;
  if (attribute == CU_MEM_RANGE_ATTRIBUTE_ACCESSED_BY) {
    for (CUdevice device = CU_DEVICE_CPU; device < device_count(); ++device) {
      if ((common.accessed_by >> (device + 1)) & 1) values.push_back(device);
    }
  } else {
    require(data_size == sizeof(int));
    values.push_back(scalar_range_attribute(common, attribute));
  }
  values.resize(data_size / sizeof(int), CU_DEVICE_INVALID);
  memcpy(data, values.data(), data_size);
}

void cuMemRangeGetAttributes(void** data, size_t* data_sizes, CUmem_range_attribute* attributes, size_t count,
                             CUdeviceptr address, size_t size) {
  require(data && data_sizes && attributes && count > 0);
  for (size_t i = 0; i < count; ++i) {
    test_driver::cuMemRangeGetAttribute(data[i], data_sizes[i], attributes[i], address, size);
  }
}

}  // namespace calrun::test_driver
