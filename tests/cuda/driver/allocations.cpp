// Device, pinned and registered memory, and IPC handles.

#include <sys/mman.h>
#include <unistd.h>

#include "tests/cuda/driver/memory.h"
#include "tests/cuda/driver/streams.h"

namespace calrun::test_driver {
namespace {

Context& context_for_unsafe_call() {
  Context& context = current_context();
  begin_unsafe_call();
  return context;
}

std::shared_ptr<Region> allocate(Region::Kind kind, size_t size) {
  Context& context = context_for_unsafe_call();
  auto region = new_region(kind, size, context.device);
  publish_region(region, &context, Counted::kYes);
  return region;
}

void free_when_idle(const std::shared_ptr<Region>& region) {
  begin_unsafe_call();
  region->owner->synchronize();
  destroy(*region);
}

std::shared_ptr<Region> host_region(const void* pointer) {
  auto region = region_at(address_of(pointer));
  require(region && region->is_host());
  return region;
}

struct IpcContent {
  static constexpr uint64_t kMagic = 0x6370'692d'6c61'63;

  uint64_t magic;
  uint64_t process;
  uint64_t object;
};

template <typename Handle>
Handle ipc_handle_for(const Object& object) {
  const IpcContent content{IpcContent::kMagic, static_cast<uint64_t>(getpid()), object.id};
  Handle handle{};
  memcpy(handle.reserved, &content, sizeof(content));
  return handle;
}

[[noreturn]] void refuse_ipc_handle(const char* bytes) {
  current_context();
  IpcContent content{};
  memcpy(&content, bytes, sizeof(content));
  require(content.magic == IpcContent::kMagic);
  fail(content.process == static_cast<uint64_t>(getpid()) ? CUDA_ERROR_INVALID_CONTEXT : CUDA_ERROR_NOT_SUPPORTED);
}

}  // namespace

void cuMemGetInfo_v2(size_t* free_bytes, size_t* total_bytes) {
  set_optional(free_bytes, device_memory() - current_context().device.used_memory);
  set_optional(total_bytes, device_memory());
}

void cuMemAlloc_v2(CUdeviceptr* address, size_t size) {
  require(address);
  *address = allocate(Region::Kind::kDevice, size)->base;
}

void cuMemAllocPitch_v2(CUdeviceptr* address, size_t* pitch, size_t width, size_t height, unsigned element_bytes) {
  require(pitch && (element_bytes == 4 || element_bytes == 8 || element_bytes == 16));
  require(width <= device_memory() && height <= device_memory(), CUDA_ERROR_OUT_OF_MEMORY);
  test_driver::cuMemAlloc_v2(address, round_up(width, kTextureAlignment) * height);
  *pitch = round_up(width, kTextureAlignment);
}

void cuMemAllocManaged(CUdeviceptr* address, size_t size, unsigned flags) {
  require(address && (flags == CU_MEM_ATTACH_GLOBAL || flags == CU_MEM_ATTACH_HOST));
  *address = allocate(Region::Kind::kManaged, size)->base;
}

void cuMemFree_v2(CUdeviceptr address) {
  current_context();
  if (address == 0) return;
  const auto region = region_at(address);
  require(region && region->base == address && region->counted);
  if (region->kind == Region::Kind::kPooled) return free_pooled(region, nullptr);
  require(region->kind == Region::Kind::kDevice || region->kind == Region::Kind::kManaged);
  free_when_idle(region);
}

void cuMemGetAddressRange_v2(CUdeviceptr* base, size_t* size, CUdeviceptr address) {
  current_context();
  const auto region = region_at(address);
  require(region != nullptr, CUDA_ERROR_NOT_FOUND);
  set_optional(base, region->base);
  set_optional(size, region->size);
}

void cuMemHostAlloc(void** pointer, size_t size, unsigned flags) {
  current_context();
  require_flags(flags, CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP | CU_MEMHOSTALLOC_WRITECOMBINED);
  required(pointer) = nullptr;
  if (size == 0) return;
  const auto region = allocate(Region::Kind::kPinned, size);
  // With unified addressing, all pinned memory is mapped.
  region->host_flags = flags | CU_MEMHOSTALLOC_DEVICEMAP;
  *pointer = pointer_to(region->base);
}

void cuMemAllocHost_v2(void** pointer, size_t size) { test_driver::cuMemHostAlloc(pointer, size, 0); }

void cuMemFreeHost(void* pointer) {
  current_context();
  if (!pointer) return;
  const auto region = host_region(pointer);
  require(region->kind == Region::Kind::kPinned && region->base == address_of(pointer));
  free_when_idle(region);
}

void cuMemHostRegister_v2(void* pointer, size_t size, unsigned flags) {
  Context& context = context_for_unsafe_call();
  require_flags(flags, CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP | CU_MEMHOSTREGISTER_READ_ONLY);
  const auto existing = region_at(address_of(pointer));
  require(pointer && (!existing || existing->kind == Region::Kind::kRegistered));
  // Fails if any page is not mapped.
  const size_t offset = address_of(pointer) % kPageSize;
  require(msync(pointer_to(address_of(pointer) - offset), size + offset, MS_ASYNC) == 0);
  const auto region = new_region(Region::Kind::kRegistered, size, context.device);
  region->base = address_of(pointer);
  region->backing = {pointer_to(region->base), [](std::byte*) {}};
  region->host_flags = flags | CU_MEMHOSTREGISTER_DEVICEMAP;
  publish_region(region, &context, Counted::kYes);
}

void cuMemHostUnregister(void* pointer) {
  current_context();
  require(pointer);
  const auto region = region_at(address_of(pointer));
  require(region && region->kind == Region::Kind::kRegistered, CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED);
  require(region->base == address_of(pointer));
  free_when_idle(region);
}

void cuMemHostGetDevicePointer_v2(CUdeviceptr* address, void* pointer, unsigned flags) {
  current_context();
  host_region(pointer);
  require(flags == 0);
  required(address) = address_of(pointer);
}

void cuMemHostGetFlags(unsigned* flags, void* pointer) {
  current_context();
  required(flags) = host_region(pointer)->host_flags;
}

void cuIpcGetMemHandle(CUipcMemHandle* handle, CUdeviceptr address) {
  current_context();
  const auto region = region_holding(address, 1);
  require(region->kind == Region::Kind::kDevice);
  required(handle) = ipc_handle_for<CUipcMemHandle>(*region);
}

void cuIpcGetEventHandle(CUipcEventHandle* handle, CUevent event_handle) {
  const auto event = lookup<Event>(event_handle);
  require(event->flags & CU_EVENT_INTERPROCESS, CUDA_ERROR_INVALID_HANDLE);
  required(handle) = ipc_handle_for<CUipcEventHandle>(*event);
}

void cuIpcOpenMemHandle_v2(CUdeviceptr* address, CUipcMemHandle handle, unsigned flags) {
  require(address);
  require_flags(flags, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
  refuse_ipc_handle(handle.reserved);
}

void cuIpcOpenEventHandle(CUevent* event, CUipcEventHandle handle) {
  require(event);
  refuse_ipc_handle(handle.reserved);
}

// No handle can have been opened.
void cuIpcCloseMemHandle(CUdeviceptr /*address*/) {
  current_context();
  fail(CUDA_ERROR_INVALID_VALUE);
}

}  // namespace calrun::test_driver
