// A batch's copies may run in any order, so they are queued one by one.

#include <algorithm>

#include "shim/cuda/copies.h"
#include "shim/cuda/marshallers.h"

namespace calrun::shim::cuda {
namespace {

Pace pace_of(CUmemcpySrcAccessOrder order) {
  require(order >= CU_MEMCPY_SRC_ACCESS_ORDER_STREAM && order <= CU_MEMCPY_SRC_ACCESS_ORDER_ANY);
  if (order == CU_MEMCPY_SRC_ACCESS_ORDER_STREAM) return Pace::kSourceInStream;
  return order == CU_MEMCPY_SRC_ACCESS_ORDER_ANY ? Pace::kAsynchronous : Pace::kSourceAtCall;
}

template <class Copy>
CUresult copy_each(size_t count, size_t* failed_index, CUstream stream, const Copy& copy) {
  set_if_given(failed_index, SIZE_MAX);
  require(count != 0 && !is_legacy_stream(Thread::get().resolve(stream)));
  for (size_t i = 0; i < count; ++i) {
    set_if_given(failed_index, i);
    check(copy(i));
  }
  set_if_given(failed_index, SIZE_MAX);
  return CUDA_SUCCESS;
}

size_t element_size(const CUmemcpy3DOperand& operand) {
  if (operand.type != CU_MEMCPY_OPERAND_TYPE_ARRAY) return 1;
  CUDA_ARRAY3D_DESCRIPTOR array{};
  check(forward::cuArray3DGetDescriptor_v2(&array, operand.op.array.array));
  switch (array.Format) {
    case CU_AD_FORMAT_UNSIGNED_INT8:
    case CU_AD_FORMAT_SIGNED_INT8:
      return array.NumChannels;
    case CU_AD_FORMAT_UNSIGNED_INT16:
    case CU_AD_FORMAT_SIGNED_INT16:
    case CU_AD_FORMAT_HALF:
      return size_t{2} * array.NumChannels;
    case CU_AD_FORMAT_UNSIGNED_INT32:
    case CU_AD_FORMAT_SIGNED_INT32:
    case CU_AD_FORMAT_FLOAT:
      return size_t{4} * array.NumChannels;
    default:
      refuse("a batch copy of an array in a packed or compressed format");
  }
}

// As the source of a box.
CUDA_MEMCPY3D_PEER side_of(const CUmemcpy3DOperand& operand, const CUextent3D& extent, size_t element) {
  CUDA_MEMCPY3D_PEER side{};
  if (operand.type == CU_MEMCPY_OPERAND_TYPE_ARRAY) {
    side.srcMemoryType = CU_MEMORYTYPE_ARRAY;
    side.srcArray = operand.op.array.array;
    side.srcXInBytes = operand.op.array.offset.x * element;
    side.srcY = operand.op.array.offset.y;
    side.srcZ = operand.op.array.offset.z;
  } else {
    require(operand.type == CU_MEMCPY_OPERAND_TYPE_POINTER);
    side.srcMemoryType = CU_MEMORYTYPE_UNIFIED;
    side.srcDevice = operand.op.ptr.ptr;
    side.srcPitch = (operand.op.ptr.rowLength != 0 ? operand.op.ptr.rowLength : extent.width) * element;
    side.srcHeight = operand.op.ptr.layerHeight != 0 ? operand.op.ptr.layerHeight : extent.height;
  }
  return side;
}

CUresult copy_operands(const CUDA_MEMCPY3D_BATCH_OP& copy, CUstream stream) {
  require(copy.extent.width != 0 && copy.extent.height != 0 && copy.extent.depth != 0);
  const size_t element = std::max(element_size(copy.src), element_size(copy.dst));
  CUDA_MEMCPY3D_PEER box = side_of(copy.src, copy.extent, element);
  const CUDA_MEMCPY3D_PEER target = side_of(copy.dst, copy.extent, element);
  box.dstMemoryType = target.srcMemoryType;
  box.dstArray = target.srcArray;
  box.dstDevice = target.srcDevice;
  box.dstXInBytes = target.srcXInBytes;
  box.dstY = target.srcY;
  box.dstZ = target.srcZ;
  box.dstPitch = target.srcPitch;
  box.dstHeight = target.srcHeight;
  box.WidthInBytes = copy.extent.width * element;
  box.Height = copy.extent.height;
  box.Depth = copy.extent.depth;
  return copy_box({box, BoxCopy::k3D, stream}, pace_of(copy.srcAccessOrder));
}

}  // namespace

CUresult manual::cuMemcpyBatchAsync(CUdeviceptr* targets, CUdeviceptr* sources, size_t* sizes, size_t count,
                                    CUmemcpyAttributes* attributes, size_t* firsts, size_t attribute_count,
                                    size_t* failed_index, CUstream stream) {
  require(targets != nullptr && sources != nullptr && sizes != nullptr && attributes != nullptr &&
          attribute_count != 0 && attribute_count <= count && given(firsts) == 0);
  return copy_each(count, failed_index, stream, [&](size_t i) {
    const size_t chosen = std::upper_bound(firsts, firsts + attribute_count, i) - firsts - 1;
    return copy_linear({targets[i]}, {sources[i]}, sizes[i], stream, pace_of(attributes[chosen].srcAccessOrder));
  });
}

CUresult manual::cuMemcpyBatchAsync_v2(CUdeviceptr* targets, CUdeviceptr* sources, size_t* sizes, size_t count,
                                       CUmemcpyAttributes* attributes, size_t* firsts, size_t attribute_count,
                                       CUstream stream) {
  return manual::cuMemcpyBatchAsync(targets, sources, sizes, count, attributes, firsts, attribute_count, nullptr,
                                    stream);
}

CUresult manual::cuMemcpy3DBatchAsync(size_t count, CUDA_MEMCPY3D_BATCH_OP* copies, size_t* failed_index,
                                      unsigned long long flags, CUstream stream) {
  require(copies != nullptr && flags == 0);
  return copy_each(count, failed_index, stream, [&](size_t i) { return copy_operands(copies[i], stream); });
}

CUresult manual::cuMemcpy3DBatchAsync_v2(size_t count, CUDA_MEMCPY3D_BATCH_OP* copies, unsigned long long flags,
                                         CUstream stream) {
  return manual::cuMemcpy3DBatchAsync(count, copies, nullptr, flags, stream);
}

}  // namespace calrun::shim::cuda
