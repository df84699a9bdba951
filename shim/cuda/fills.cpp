// The fills without Async in their names, which go into the default stream.

#include "generated/cuda/entries.h"
#include "shim/cuda/host_memory.h"
#include "shim/cuda/marshallers.h"

namespace calrun::shim::cuda {
namespace {

CUresult finish_fill(CUdeviceptr target, CUresult status) {
  check(status);
  return finish_synchronous(HostMemory::get().find(target).has_value());
}

}  // namespace

CUresult manual::cuMemsetD8_v2(CUdeviceptr to, unsigned char value, size_t count) {
  return finish_fill(to, forward::cuMemsetD8Async(to, value, count, nullptr));
}

CUresult manual::cuMemsetD16_v2(CUdeviceptr to, unsigned short value, size_t count) {
  return finish_fill(to, forward::cuMemsetD16Async(to, value, count, nullptr));
}

CUresult manual::cuMemsetD32_v2(CUdeviceptr to, unsigned value, size_t count) {
  return finish_fill(to, forward::cuMemsetD32Async(to, value, count, nullptr));
}

CUresult manual::cuMemsetD2D8_v2(CUdeviceptr to, size_t pitch, unsigned char value, size_t width, size_t height) {
  return finish_fill(to, forward::cuMemsetD2D8Async(to, pitch, value, width, height, nullptr));
}

CUresult manual::cuMemsetD2D16_v2(CUdeviceptr to, size_t pitch, unsigned short value, size_t width, size_t height) {
  return finish_fill(to, forward::cuMemsetD2D16Async(to, pitch, value, width, height, nullptr));
}

CUresult manual::cuMemsetD2D32_v2(CUdeviceptr to, size_t pitch, unsigned value, size_t width, size_t height) {
  return finish_fill(to, forward::cuMemsetD2D32Async(to, pitch, value, width, height, nullptr));
}

}  // namespace calrun::shim::cuda
