#include "tests/cuda/driver/memory.h"

namespace calrun::test_driver {
namespace {

template <typename T>
void store_attribute(void* data, T value) {
  memcpy(data, &value, sizeof(value));
}

// Stores a default, and gives false, if the pointer has no such attribute.
bool read_pointer_attribute(void* data, CUpointer_attribute attribute, CUdeviceptr address) {
  using Kind = Region::Kind;
  require(data);
  const auto found = region_at(address);
  const Region unknown;
  const Region& region = found ? *found : unknown;
  const bool mapped = region.kind == Kind::kMapped;
  const bool host_readable = region.is_host() || region.kind == Kind::kManaged;
  switch (attribute) {
    case CU_POINTER_ATTRIBUTE_CONTEXT:
      store_attribute<CUcontext>(data, region.owner ? region.owner->handle() : nullptr);
      break;
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
      store_attribute<unsigned>(data, !found ? 0 : region.is_host() ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE);
      break;
    case CU_POINTER_ATTRIBUTE_DEVICE_POINTER:
      store_attribute<CUdeviceptr>(data, found ? address : 0);
      break;
    case CU_POINTER_ATTRIBUTE_HOST_POINTER:
      store_attribute<CUdeviceptr>(data, host_readable ? address : 0);
      return host_readable;
    case CU_POINTER_ATTRIBUTE_SYNC_MEMOPS:
      store_attribute<unsigned>(data, region.sync_memops);
      break;
    case CU_POINTER_ATTRIBUTE_BUFFER_ID:
    case CU_POINTER_ATTRIBUTE_MEMORY_BLOCK_ID:
      store_attribute<uint64_t>(data, found ? region.id : 0);
      break;
    case CU_POINTER_ATTRIBUTE_IS_MANAGED:
      store_attribute<unsigned>(data, region.kind == Kind::kManaged);
      break;
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
      store_attribute<int>(data, found ? region.device->ordinal : CU_DEVICE_INVALID);
      break;
    case CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE:
      store_attribute<unsigned>(data, found && region.kind == Kind::kDevice);
      break;
    case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR:
      store_attribute(data, mapped ? region.reservation_base : region.base);
      break;
    case CU_POINTER_ATTRIBUTE_RANGE_SIZE:
      store_attribute(data, mapped ? region.reservation_size : region.size);
      break;
    case CU_POINTER_ATTRIBUTE_MAPPING_BASE_ADDR:
      store_attribute(data, region.base);
      break;
    case CU_POINTER_ATTRIBUTE_MAPPING_SIZE:
      store_attribute(data, region.size);
      break;
    case CU_POINTER_ATTRIBUTE_MAPPED:
      store_attribute<unsigned>(data, found != nullptr);
      break;
    case CU_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES:
      store_attribute<uint64_t>(data, CU_MEM_HANDLE_TYPE_NONE);
      break;
    case CU_POINTER_ATTRIBUTE_IS_GPU_DIRECT_RDMA_CAPABLE:
    case CU_POINTER_ATTRIBUTE_IS_HW_DECOMPRESS_CAPABLE:
      store_attribute<unsigned>(data, false);
      break;
    case CU_POINTER_ATTRIBUTE_ACCESS_FLAGS:
      store_attribute<unsigned>(data, found ? region.access_from(current_context()) : 0);
      break;
    case CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE:
      store_attribute(data, pool_handle(region));
      break;
    default:
      fail(CUDA_ERROR_INVALID_VALUE);
  }
  return found != nullptr;
}

}  // namespace

void cuPointerGetAttribute(void* data, CUpointer_attribute attribute, CUdeviceptr address) {
  const auto region = region_holding(address, 1);
  if (attribute == CU_POINTER_ATTRIBUTE_DEVICE_POINTER) require(region->access_from(current_context()));
  require(read_pointer_attribute(data, attribute, address));
}

void cuPointerGetAttributes(unsigned count, CUpointer_attribute* attributes, void** data, CUdeviceptr address) {
  require(count > 0 && attributes && data);
  for (unsigned i = 0; i < count; ++i) read_pointer_attribute(data[i], attributes[i], address);
}

void cuPointerSetAttribute(const void* value, CUpointer_attribute attribute, CUdeviceptr address) {
  require(value && attribute == CU_POINTER_ATTRIBUTE_SYNC_MEMOPS);
  region_holding(address, 1)->sync_memops = *static_cast<const unsigned*>(value) != 0;
}

}  // namespace calrun::test_driver
