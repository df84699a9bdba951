// Allocating host memory, freeing, and asking about pointers.

#include "shim/cuda/host_memory.h"
#include "shim/cuda/marshallers.h"

namespace calrun::shim::cuda {
namespace {

HostRange host_range_at(const void* pointer) {
  const std::optional<HostRange> range = HostMemory::get().find(number_of(pointer));
  require(range.has_value());
  return *range;
}

size_t value_size(CUpointer_attribute attribute) {
  switch (attribute) {
    case CU_POINTER_ATTRIBUTE_P2P_TOKENS:
      return sizeof(CUDA_POINTER_ATTRIBUTE_P2P_TOKENS);
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
    case CU_POINTER_ATTRIBUTE_SYNC_MEMOPS:
    case CU_POINTER_ATTRIBUTE_IS_MANAGED:
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
    case CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE:
    case CU_POINTER_ATTRIBUTE_MAPPED:
    case CU_POINTER_ATTRIBUTE_IS_GPU_DIRECT_RDMA_CAPABLE:
    case CU_POINTER_ATTRIBUTE_ACCESS_FLAGS:
    case CU_POINTER_ATTRIBUTE_IS_HW_DECOMPRESS_CAPABLE:
      return sizeof(unsigned);
    default:
      require(attribute >= CU_POINTER_ATTRIBUTE_CONTEXT && attribute < CU_POINTER_ATTRIBUTE_IS_HW_DECOMPRESS_CAPABLE);
      return sizeof(uint64_t);
  }
}

uint64_t attribute_of(const HostRange& range, CUdeviceptr address, CUpointer_attribute attribute) {
  const bool is_managed = range.kind == HostRange::kManaged;
  const bool is_mapped = range.kind != HostRange::kRegistered || range.other_start != 0;
  switch (attribute) {
    case CU_POINTER_ATTRIBUTE_CONTEXT:
      return number_of(range.context->handle.load());
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
      return is_managed ? CU_MEMORYTYPE_DEVICE : CU_MEMORYTYPE_HOST;
    case CU_POINTER_ATTRIBUTE_DEVICE_POINTER:
      return !is_mapped                             ? 0
             : range.kind == HostRange::kRegistered ? HostMemory::get().show_to_device(address)
                                                    : address;
    case CU_POINTER_ATTRIBUTE_HOST_POINTER:
      return range.kind == HostRange::kTwin ? range.other_start + (address - range.start) : address;
    case CU_POINTER_ATTRIBUTE_SYNC_MEMOPS:
      return range.synchronises || is_managed ? 1 : 0;
    case CU_POINTER_ATTRIBUTE_BUFFER_ID:
    case CU_POINTER_ATTRIBUTE_MEMORY_BLOCK_ID:
      return range.id;
    case CU_POINTER_ATTRIBUTE_IS_MANAGED:
      return is_managed ? 1 : 0;
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
      return range.context->device;
    case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR:
    case CU_POINTER_ATTRIBUTE_MAPPING_BASE_ADDR:
      return range.start;
    case CU_POINTER_ATTRIBUTE_RANGE_SIZE:
    case CU_POINTER_ATTRIBUTE_MAPPING_SIZE:
      return range.size;
    case CU_POINTER_ATTRIBUTE_MAPPED:
      return 1;
    case CU_POINTER_ATTRIBUTE_ACCESS_FLAGS:
      return is_mapped ? CU_POINTER_ATTRIBUTE_ACCESS_FLAG_READWRITE : CU_POINTER_ATTRIBUTE_ACCESS_FLAG_NONE;
    default:
      return 0;
  }
}

CUresult get_attributes(std::span<const CUpointer_attribute> attributes, void** targets, CUdeviceptr address,
                        bool is_single) {
  std::vector<AttributeValue> values;
  if (const std::optional<HostRange> range = HostMemory::get().find(address)) {
    if (is_single && attributes[0] == CU_POINTER_ATTRIBUTE_DEVICE_POINTER && range->kind == HostRange::kRegistered)
      HostMemory::get().show_to_device(address);
    for (const CUpointer_attribute attribute : attributes)
      values.push_back({attribute_of(*range, address, attribute), 0});
  } else {
    Reply reply = Client::get().call(Op::kPointerAttributes, address, attributes, static_cast<uint8_t>(is_single));
    const auto answered = reply.payload.get_array<AttributeValue>();
    values.assign(answered.begin(), answered.end());
  }
  for (size_t i = 0; i < attributes.size(); ++i) {
    require(targets[i] != nullptr);
    std::memcpy(targets[i], values[i].data(), value_size(attributes[i]));
  }
  return CUDA_SUCCESS;
}

CUdevice device_with_pool(const CUmemLocation* location, CUmemAllocationType type) {
  require(type == CU_MEM_ALLOCATION_TYPE_PINNED || type == CU_MEM_ALLOCATION_TYPE_MANAGED);
  if (given(location).type != CU_MEM_LOCATION_TYPE_DEVICE || type != CU_MEM_ALLOCATION_TYPE_PINNED)
    refuse("a pool of host or managed memory");
  return location->id;
}

}  // namespace

CUresult manual::cuMemHostAlloc(void** pointer, size_t size, unsigned flags) {
  Contexts::get().active();
  require(flags <= (CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP | CU_MEMHOSTALLOC_WRITECOMBINED));
  require_safe_in_capture();
  given(pointer) = nullptr;
  // With unified addressing all pinned memory is mapped.
  if (size != 0)
    *pointer = reinterpret_cast<void*>(
        HostMemory::get().allocate(HostRange::kPinned, size, flags | CU_MEMHOSTALLOC_DEVICEMAP));
  return CUDA_SUCCESS;
}

CUresult manual::cuMemAllocHost_v2(void** pointer, size_t size) { return manual::cuMemHostAlloc(pointer, size, 0); }

CUresult manual::cuMemAllocManaged(CUdeviceptr* address, size_t size, unsigned flags) {
  Contexts::get().active();
  require(address != nullptr && size != 0 && (flags == CU_MEM_ATTACH_GLOBAL || flags == CU_MEM_ATTACH_HOST));
  require_safe_in_capture();
  *address = HostMemory::get().allocate(HostRange::kManaged, size, flags);
  return CUDA_SUCCESS;
}

CUresult manual::cuMemFreeHost(void* pointer) {
  if (pointer == nullptr) return CUDA_SUCCESS;
  const HostRange range = host_range_at(pointer);
  require(range.kind == HostRange::kPinned && range.start == number_of(pointer));
  require_safe_in_capture();
  HostMemory::get().release(range);
  return CUDA_SUCCESS;
}

CUresult manual::cuMemFree_v2(CUdeviceptr address) {
  if (address == 0) return forward::cuMemFree_v2(0);
  require_safe_in_capture();
  if (const std::optional<HostRange> range = HostMemory::get().find(address)) {
    require(range->kind == HostRange::kManaged && range->start == address);
    HostMemory::get().release(*range);
    return CUDA_SUCCESS;
  }
  await_idle();
  Client::get().allocations.remove(address);
  return forward::cuMemFree_v2(address);
}

CUresult manual::cuIpcCloseMemHandle(CUdeviceptr address) {
  await_idle();
  return forward::cuIpcCloseMemHandle(address);
}

CUresult manual::cuMemHostRegister_v2(void* pointer, size_t size, unsigned flags) {
  const Context& context = Contexts::get().active();
  require(pointer != nullptr && size != 0 && size <= UINTPTR_MAX - number_of(pointer) &&
          flags < 2 * CU_MEMHOSTREGISTER_READ_ONLY);
  if ((flags & CU_MEMHOSTREGISTER_IOMEMORY) != 0) refuse("registering another device's memory");
  require(!Client::get().is_workers(number_of(pointer)));
  require(!HostMemory::get().find(number_of(pointer)), CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED);
  HostMemory::get().add_registered({HostRange::kRegistered, number_of(pointer), size, flags, &context});
  return CUDA_SUCCESS;
}

CUresult manual::cuMemHostUnregister(void* pointer) {
  require(pointer != nullptr);
  const std::optional<HostRange> range = HostMemory::get().find(number_of(pointer));
  require(range.has_value(), CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED);
  require(range->kind == HostRange::kRegistered && range->start == number_of(pointer));
  HostMemory::get().release(*range);
  return CUDA_SUCCESS;
}

CUresult manual::cuMemHostGetDevicePointer_v2(CUdeviceptr* address, void* pointer, unsigned flags) {
  require(flags == 0);
  const bool is_registered = host_range_at(pointer).kind == HostRange::kRegistered;
  given(address) = is_registered ? HostMemory::get().show_to_device(number_of(pointer)) : number_of(pointer);
  return CUDA_SUCCESS;
}

CUresult manual::cuMemHostGetFlags(unsigned* flags, void* pointer) {
  const HostRange range = host_range_at(pointer);
  require(range.kind != HostRange::kManaged);
  given(flags) = range.flags;
  return CUDA_SUCCESS;
}

CUresult manual::cuMemGetAddressRange_v2(CUdeviceptr* start, size_t* size, CUdeviceptr address) {
  if (const std::optional<HostRange> range = HostMemory::get().find(address)) {
    set_if_given(start, range->start);
    set_if_given(size, range->size);
    return CUDA_SUCCESS;
  }
  const CUresult status = forward::cuMemGetAddressRange_v2(start, size, address);
  // This call has a code of its own for an address that is not the client's.
  return status == CUDA_ERROR_INVALID_VALUE ? CUDA_ERROR_NOT_FOUND : status;
}

CUresult manual::cuPointerGetAttribute(void* value, CUpointer_attribute attribute, CUdeviceptr address) {
  return get_attributes({&attribute, 1}, &value, address, true);
}

CUresult manual::cuPointerGetAttributes(unsigned count, CUpointer_attribute* attributes, void** values,
                                        CUdeviceptr address) {
  require(count != 0 && attributes != nullptr && values != nullptr);
  return get_attributes({attributes, count}, values, address, false);
}

CUresult manual::cuPointerSetAttribute(const void* value, CUpointer_attribute attribute, CUdeviceptr address) {
  require(value != nullptr && attribute == CU_POINTER_ATTRIBUTE_SYNC_MEMOPS);
  // Some programs pass a bool.
  const unsigned synchronises = *static_cast<const unsigned char*>(value) != 0 ? 1 : 0;
  if (const std::optional<HostRange> range = HostMemory::get().find(address)) {
    HostMemory::get().set_synchronising(range->start, synchronises != 0);
    return CUDA_SUCCESS;
  }
  check(forward::cuPointerSetAttribute(&synchronises, attribute, address));
  if (synchronises != 0) Client::get().synchronises_memory = true;
  return CUDA_SUCCESS;
}

CUresult manual::cuMemGetDefaultMemPool(CUmemoryPool* pool, CUmemLocation* location, CUmemAllocationType type) {
  return forward::cuDeviceGetDefaultMemPool(pool, device_with_pool(location, type));
}

CUresult manual::cuMemGetMemPool(CUmemoryPool* pool, CUmemLocation* location, CUmemAllocationType type) {
  return forward::cuDeviceGetMemPool(pool, device_with_pool(location, type));
}

CUresult manual::cuMemSetMemPool(CUmemLocation* location, CUmemAllocationType type, CUmemoryPool pool) {
  return manual::cuDeviceSetMemPool(device_with_pool(location, type), pool);
}

}  // namespace calrun::shim::cuda
