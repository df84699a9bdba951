#include "tests/cuda/api/boxes.h"

#include <algorithm>

namespace calrun::test::cuda {
namespace {

template <class Copy>
Copy describe_rows(const Side& to, const Side& from, const Box& box) {
  Copy copy{};
  copy.srcMemoryType = from.type;
  if (from.type == CU_MEMORYTYPE_HOST) {
    copy.srcHost = pointer_to(from.address);
  } else {
    copy.srcDevice = from.address;
  }
  copy.srcArray = from.array;
  copy.srcPitch = from.at.pitch;
  copy.srcXInBytes = from.at.x;
  copy.srcY = from.at.y;
  copy.dstMemoryType = to.type;
  if (to.type == CU_MEMORYTYPE_HOST) {
    copy.dstHost = pointer_to(to.address);
  } else {
    copy.dstDevice = to.address;
  }
  copy.dstArray = to.array;
  copy.dstPitch = to.at.pitch;
  copy.dstXInBytes = to.at.x;
  copy.dstY = to.at.y;
  copy.WidthInBytes = box.width;
  copy.Height = box.height;
  return copy;
}

template <class Copy>
Copy describe_slices(const Side& to, const Side& from, const Box& box) {
  auto copy = describe_rows<Copy>(to, from, box);
  copy.srcHeight = from.at.rows;
  copy.srcZ = from.at.z;
  copy.dstHeight = to.at.rows;
  copy.dstZ = to.at.z;
  copy.Depth = box.depth;
  return copy;
}

size_t row_offset(const Placement& at, size_t row, size_t slice) {
  return ((at.z + slice) * at.rows + at.y + row) * at.pitch + at.x;
}

}  // namespace

Side host_side(const void* host, const Placement& at) { return {CU_MEMORYTYPE_HOST, address_of(host), nullptr, at}; }

Side device_side(CUdeviceptr address, const Placement& at) { return {CU_MEMORYTYPE_DEVICE, address, nullptr, at}; }

Side unified_side(CUdeviceptr address, const Placement& at) { return {CU_MEMORYTYPE_UNIFIED, address, nullptr, at}; }

Side array_side(CUarray array, const Placement& at) { return {CU_MEMORYTYPE_ARRAY, 0, array, at}; }

CUDA_MEMCPY2D describe_2d(const Side& to, const Side& from, const Box& box) {
  return describe_rows<CUDA_MEMCPY2D>(to, from, box);
}

CUDA_MEMCPY3D describe_3d(const Side& to, const Side& from, const Box& box) {
  return describe_slices<CUDA_MEMCPY3D>(to, from, box);
}

CUDA_MEMCPY3D_PEER describe_peer(const Side& to, CUcontext to_context, const Side& from, CUcontext from_context,
                                 const Box& box) {
  auto copy = describe_slices<CUDA_MEMCPY3D_PEER>(to, from, box);
  copy.srcContext = from_context;
  copy.dstContext = to_context;
  return copy;
}

CUDA_MEMCPY3D describe_run(Side to, Side from, size_t size) {
  to.at = from.at = {.pitch = size, .rows = 1};
  return describe_3d(to, from, {.width = size});
}

Bytes with_box(Bytes to, const Placement& to_at, const Bytes& from, const Placement& from_at, const Box& box) {
  for (size_t slice = 0; slice < box.depth; ++slice) {
    for (size_t row = 0; row < box.height; ++row)
      std::copy_n(&from.at(row_offset(from_at, row, slice)), box.width, &to.at(row_offset(to_at, row, slice)));
  }
  return to;
}

}  // namespace calrun::test::cuda
