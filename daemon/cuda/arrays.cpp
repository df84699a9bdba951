#include "daemon/cuda/memory.h"
#include "protocol/cuda/device_facts.h"

namespace calrun::worker::cuda {
namespace {

// Nothing can fill an array, so it gets a copy of zeros. That fails for compressed and video formats.
void clear_array(CUarray array) {
  CUDA_ARRAY3D_DESCRIPTOR shape{};
  if (driver().cuArray3DGetDescriptor_v2(&shape, array) != CUDA_SUCCESS) return;
  const size_t size = bytes_of_array(shape);
  const std::unique_ptr<void, void (*)(void*)> zeros(std::calloc(size, 1), std::free);
  CUstream stream = nullptr;
  if (size == 0 || !zeros || driver().cuStreamCreateWithPriority(&stream, CU_STREAM_NON_BLOCKING, 0) != CUDA_SUCCESS)
    return;
  CUDA_MEMCPY3D copy{};
  copy.srcMemoryType = CU_MEMORYTYPE_HOST;
  copy.srcHost = zeros.get();
  copy.dstMemoryType = CU_MEMORYTYPE_ARRAY;
  copy.dstArray = array;
  copy.srcHeight = copy.Height = std::max<size_t>(shape.Height, 1);
  copy.Depth = std::max<size_t>(shape.Depth, 1);
  copy.srcPitch = copy.WidthInBytes = size / copy.Height / copy.Depth;
  driver().cuMemcpy3DAsync_v2(&copy, stream);
  driver().cuStreamSynchronize(stream);
  driver().cuStreamDestroy_v2(stream);
}

}  // namespace

void clear_and_destroy(CUarray array) {
  clear_array(array);
  driver().cuArrayDestroy(array);
}

void clear_and_destroy(CUmipmappedArray array) {
  CUarray level = nullptr;
  for (unsigned number = 0; driver().cuMipmappedArrayGetLevel(&level, array, number) == CUDA_SUCCESS; ++number)
    clear_array(level);
  driver().cuMipmappedArrayDestroy(array);
}

}  // namespace calrun::worker::cuda
