#include "daemon/cuda/translation.h"
#include "daemon/cuda/libraries.h"
#include "generated/cuda/handlers.h"

namespace calrun::worker::cuda {
namespace {

// The driver would give memory that only the worker's own code can touch.
void require_on_device(const CUmemLocation& location, CUmemAllocationType type) {
  const bool is_on_host =
      location.type >= CU_MEM_LOCATION_TYPE_HOST && location.type <= CU_MEM_LOCATION_TYPE_HOST_NUMA_CURRENT;
  if (is_on_host || type == CU_MEM_ALLOCATION_TYPE_MANAGED) refuse("host or managed memory from a pool or cuMemCreate");
}

// Adds `count` steps of `stride` bytes.
void advance(size_t& offset, size_t count, size_t stride) {
  size_t distance = 0;
  require(!__builtin_mul_overflow(count, stride, &distance) && !__builtin_add_overflow(offset, distance, &offset));
}

struct Side {
  CUmemorytype type;
  CUdeviceptr address;
  CUarray& array;
  size_t x, y, z, pitch, height;
};

void check_side(Client& client, const CUDA_MEMCPY3D_PEER& box, const Side& side) {
  if (side.type == CU_MEMORYTYPE_ARRAY) return to_driver<CUarray>(client, side.array);
  side.array = nullptr;
  if (box.WidthInBytes == 0 || box.Height == 0 || box.Depth == 0) return;
  size_t last_row = side.y;
  advance(last_row, box.Height - 1, 1);
  advance(last_row, side.z, side.height);
  advance(last_row, box.Depth - 1, side.height);
  size_t end = side.x;
  advance(end, box.WidthInBytes, 1);
  advance(end, last_row, side.pitch);
  client.objects.check_range(side.address, end);
}

}  // namespace

ObjectKey key_of_function(Client& client, CUfunction function_untrusted) {
  const ObjectKey key = key_of<CUfunction>(function_untrusted);
  return client.objects.find(key) != nullptr ? key : ObjectKey{kKindOf<CUkernel>, key.value};
}

void check_rows(Client& client, CUdeviceptr start, size_t unit, size_t width, size_t height, size_t pitch) {
  const Range* range = client.objects.range_at(start);
  if (range == nullptr || !range->is_movable || width == 0 || height == 0) return;
  size_t end = 0;
  advance(end, width, unit);
  advance(end, height - 1, pitch);
  client.objects.check_range(start, end);
}

void before::cuMemsetD8Async(Client& client, CUdeviceptr start, size_t count) { check_rows(client, start, 1, count); }
void before::cuMemsetD16Async(Client& client, CUdeviceptr start, size_t count) { check_rows(client, start, 2, count); }
void before::cuMemsetD32Async(Client& client, CUdeviceptr start, size_t count) { check_rows(client, start, 4, count); }

void before::cuMemsetD2D8Async(Client& client, CUdeviceptr start, size_t width, size_t height, size_t pitch) {
  check_rows(client, start, 1, width, height, pitch);
}
void before::cuMemsetD2D16Async(Client& client, CUdeviceptr start, size_t width, size_t height, size_t pitch) {
  check_rows(client, start, 2, width, height, pitch);
}
void before::cuMemsetD2D32Async(Client& client, CUdeviceptr start, size_t width, size_t height, size_t pitch) {
  check_rows(client, start, 4, width, height, pitch);
}

void translate_in(Client& client, CUcontext& context) {
  if (context != nullptr) context = client.context(context).real.get();
}

void translate_in(Client& client, CUstream& stream) { stream = client.stream(stream)->real; }

void translate_in(Client& client, CUfunction& function) {
  if (function != nullptr) client.objects.get(key_of_function(client, function));
  if (function != nullptr && Client::has_current_context()) function = in_context(client, function, client.context());
}

void translate_in(Client& client, CUmemLocation& location) {
  if (location.type == CU_MEM_LOCATION_TYPE_DEVICE) to_driver<Ordinal>(client, location.id);
}

void translate_in(Client& client, CUmemAccessDesc& access) { translate_in(client, access.location); }

void translate_in(Client& client, CUmemPoolProps& properties) {
  require_on_device(properties.location, properties.allocType);
  require(properties.win32SecurityAttributes == nullptr);
  translate_in(client, properties.location);
}

void translate_in(Client& client, CUmemAllocationProp& properties) {
  require_on_device(properties.location, properties.type);
  require(properties.win32HandleMetaData == nullptr);
  translate_in(client, properties.location);
}

void translate_in(Client& client, CUDA_RESOURCE_DESC& resource) {
  if (resource.resType == CU_RESOURCE_TYPE_ARRAY) {
    to_driver<CUarray>(client, resource.res.array.hArray);
  } else if (resource.resType == CU_RESOURCE_TYPE_MIPMAPPED_ARRAY) {
    to_driver<CUmipmappedArray>(client, resource.res.mipmap.hMipmappedArray);
  } else {
    // Pitched memory has its address in the same place.
    to_driver<Address>(client, resource.res.linear.devPtr);
    const auto& rows = resource.res.pitch2D;
    const bool is_linear = resource.resType == CU_RESOURCE_TYPE_LINEAR;
    check_rows(client, rows.devPtr, 1, is_linear ? resource.res.linear.sizeInBytes : rows.width,
               is_linear ? 1 : rows.height, rows.pitchInBytes);
  }
}

void translate_in(Client& client, CUstreamBatchMemOpParams& operation) {
  if (operation.operation == CU_STREAM_MEM_OP_BARRIER || operation.operation == CU_STREAM_MEM_OP_FLUSH_REMOTE_WRITES)
    return;
  to_driver<Address>(client, operation.waitValue.address);
}

void translate_in(Client& client, CUDA_MEMCPY3D_PEER& box) {
  const CUdeviceptr from = box.srcMemoryType == CU_MEMORYTYPE_HOST ? number_of(box.srcHost) : box.srcDevice;
  const CUdeviceptr to = box.dstMemoryType == CU_MEMORYTYPE_HOST ? number_of(box.dstHost) : box.dstDevice;
  check_side(client, box,
             {box.srcMemoryType, from, box.srcArray, box.srcXInBytes, box.srcY, box.srcZ, box.srcPitch, box.srcHeight});
  check_side(client, box,
             {box.dstMemoryType, to, box.dstArray, box.dstXInBytes, box.dstY, box.dstZ, box.dstPitch, box.dstHeight});
  translate_in(client, box.srcContext);
  translate_in(client, box.dstContext);
}

void translate_in(Client& client, CUlaunchAttribute& attribute) {
  if (attribute.id == CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_EVENT) {
    to_driver<CUevent>(client, attribute.value.programmaticEvent.event);
  } else if (attribute.id == CU_LAUNCH_ATTRIBUTE_LAUNCH_COMPLETION_EVENT) {
    to_driver<CUevent>(client, attribute.value.launchCompletionEvent.event);
  } else if (attribute.id == CU_LAUNCH_ATTRIBUTE_DEVICE_UPDATABLE_KERNEL_NODE &&
             attribute.value.deviceUpdatableKernelNode.deviceUpdatable != 0) {
    refuse("a kernel node that the device may update");
  }
}

void translate_out(const Client& client, CUmemLocation& location) {
  if (location.type == CU_MEM_LOCATION_TYPE_DEVICE) location.id = client.ordinal_of(location.id);
}

void translate_out(const Client& client, CUcontext& context) {
  const Context* own = client.context_in(context);
  context = own != nullptr ? own->handle : nullptr;
}

}  // namespace calrun::worker::cuda
