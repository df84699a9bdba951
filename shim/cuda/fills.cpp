// Fills. Those without Async in their names go into the default stream.

#include "generated/cuda/entries.h"
#include "shim/cuda/host_memory.h"
#include "shim/cuda/marshallers.h"

namespace calrun::shim::cuda {
namespace {

CUresult finish_fill(CUdeviceptr target, CUresult status) {
  check(status);
  return finish_synchronous(HostMemory::get().find(target).has_value());
}

std::optional<ValidationKey> key_of_fill(CUdeviceptr to, size_t count, size_t unit, CUstream stream) {
  const auto traits =
      count != 0 && count <= SIZE_MAX / unit ? Client::get().allocations.traits_of(to, count * unit) : std::nullopt;
  return traits ? std::optional(key_of_stream(stream).add(*traits, to % unit)) : std::nullopt;
}

}  // namespace

std::optional<ValidationKey> key::cuMemsetD8Async(CUdeviceptr to, size_t count, CUstream stream) {
  return key_of_fill(to, count, 1, stream);
}
std::optional<ValidationKey> key::cuMemsetD16Async(CUdeviceptr to, size_t count, CUstream stream) {
  return key_of_fill(to, count, 2, stream);
}
std::optional<ValidationKey> key::cuMemsetD32Async(CUdeviceptr to, size_t count, CUstream stream) {
  return key_of_fill(to, count, 4, stream);
}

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
