// The API's many copies, as the two of copies.h.

#include <bit>

#include "shim/cuda/copies.h"
#include "shim/cuda/marshallers.h"

namespace calrun::shim::cuda {
namespace {

using enum Pace;

Operand on_device(CUdeviceptr address) { return {address, true}; }
Operand on_host(const void* pointer) { return {number_of(pointer)}; }

CUresult copy_2d(const CUDA_MEMCPY2D& flat, CUstream stream, Pace pace) {
  const CUDA_MEMCPY3D_PEER box{flat.srcXInBytes,
                               flat.srcY,
                               0,
                               0,
                               flat.srcMemoryType,
                               flat.srcHost,
                               flat.srcDevice,
                               flat.srcArray,
                               nullptr,
                               flat.srcPitch,
                               0,
                               flat.dstXInBytes,
                               flat.dstY,
                               0,
                               0,
                               flat.dstMemoryType,
                               flat.dstHost,
                               flat.dstDevice,
                               flat.dstArray,
                               nullptr,
                               flat.dstPitch,
                               0,
                               flat.WidthInBytes,
                               flat.Height,
                               1};
  return copy_box({box, BoxCopy::k2D, stream}, pace);
}

CUresult copy_3d(const CUDA_MEMCPY3D& box, CUstream stream, Pace pace) {
  return copy_box({std::bit_cast<CUDA_MEMCPY3D_PEER>(box), BoxCopy::k3D, stream}, pace);
}

// One end of a copy to or from an array's one row.
struct RowEnd {
  CUmemorytype type;
  const void* host = nullptr;
  CUdeviceptr device = 0;
  CUarray array = nullptr;
  size_t offset = 0;
};

RowEnd row_of(CUarray array, size_t offset) { return {CU_MEMORYTYPE_ARRAY, nullptr, 0, array, offset}; }
RowEnd row_of(const void* host) { return {CU_MEMORYTYPE_HOST, host}; }
RowEnd row_of(CUdeviceptr device) { return {CU_MEMORYTYPE_DEVICE, nullptr, device}; }

CUresult copy_row(const RowEnd& to, const RowEnd& from, size_t size, CUstream stream = nullptr,
                  Pace pace = kSynchronous) {
  return copy_2d({from.offset, 0, from.type, from.host, from.device, from.array, size, to.offset, 0, to.type,
                  const_cast<void*>(to.host), to.device, to.array, size, size, 1},
                 stream, pace);
}

// A synchronous copy between contexts comes after all the work of both, and before all that they are given later.
template <class Copy>
CUresult copy_between(CUcontext to, CUcontext from, const Copy& copy) {
  for (CUcontext context : {to, from}) await_idle(&Contexts::get().active(context));
  await_idle();
  check(copy());
  return Client::get().await_stream(nullptr);
}

}  // namespace

CUresult manual::cuMemcpy(CUdeviceptr to, CUdeviceptr from, size_t size) {
  return copy_linear({to}, {from}, size, nullptr, kSynchronous);
}

CUresult manual::cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream stream) {
  return copy_linear({to}, {from}, size, stream, kAsynchronous);
}

CUresult manual::cuMemcpyHtoD_v2(CUdeviceptr to, const void* from, size_t size) {
  return copy_linear(on_device(to), on_host(from), size, nullptr, kSynchronous);
}

CUresult manual::cuMemcpyHtoDAsync_v2(CUdeviceptr to, const void* from, size_t size, CUstream stream) {
  return copy_linear(on_device(to), on_host(from), size, stream, kAsynchronous);
}

CUresult manual::cuMemcpyDtoH_v2(void* to, CUdeviceptr from, size_t size) {
  return copy_linear(on_host(to), on_device(from), size, nullptr, kSynchronous);
}

CUresult manual::cuMemcpyDtoHAsync_v2(void* to, CUdeviceptr from, size_t size, CUstream stream) {
  return copy_linear(on_host(to), on_device(from), size, stream, kAsynchronous);
}

CUresult manual::cuMemcpyDtoD_v2(CUdeviceptr to, CUdeviceptr from, size_t size) {
  return copy_linear(on_device(to), on_device(from), size, nullptr, kSynchronous);
}

CUresult manual::cuMemcpyDtoDAsync_v2(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream stream) {
  return copy_linear(on_device(to), on_device(from), size, stream, kAsynchronous);
}

CUresult manual::cuMemcpyHtoA_v2(CUarray to, size_t offset, const void* from, size_t size) {
  return copy_row(row_of(to, offset), row_of(from), size);
}

CUresult manual::cuMemcpyHtoAAsync_v2(CUarray to, size_t offset, const void* from, size_t size, CUstream stream) {
  return copy_row(row_of(to, offset), row_of(from), size, stream, kAsynchronous);
}

CUresult manual::cuMemcpyAtoH_v2(void* to, CUarray from, size_t offset, size_t size) {
  return copy_row(row_of(to), row_of(from, offset), size);
}

CUresult manual::cuMemcpyAtoHAsync_v2(void* to, CUarray from, size_t offset, size_t size, CUstream stream) {
  return copy_row(row_of(to), row_of(from, offset), size, stream, kAsynchronous);
}

CUresult manual::cuMemcpyDtoA_v2(CUarray to, size_t offset, CUdeviceptr from, size_t size) {
  return copy_row(row_of(to, offset), row_of(from), size);
}

CUresult manual::cuMemcpyAtoD_v2(CUdeviceptr to, CUarray from, size_t offset, size_t size) {
  return copy_row(row_of(to), row_of(from, offset), size);
}

CUresult manual::cuMemcpyAtoA_v2(CUarray to, size_t to_offset, CUarray from, size_t from_offset, size_t size) {
  return copy_row(row_of(to, to_offset), row_of(from, from_offset), size);
}

CUresult manual::cuMemcpy2D_v2(const CUDA_MEMCPY2D* copy) { return copy_2d(given(copy), nullptr, kSynchronous); }

CUresult manual::cuMemcpy2DUnaligned_v2(const CUDA_MEMCPY2D* copy) { return manual::cuMemcpy2D_v2(copy); }

CUresult manual::cuMemcpy2DAsync_v2(const CUDA_MEMCPY2D* copy, CUstream stream) {
  return copy_2d(given(copy), stream, kAsynchronous);
}

CUresult manual::cuMemcpy3D_v2(const CUDA_MEMCPY3D* copy) { return copy_3d(given(copy), nullptr, kSynchronous); }

CUresult manual::cuMemcpy3DAsync_v2(const CUDA_MEMCPY3D* copy, CUstream stream) {
  return copy_3d(given(copy), stream, kAsynchronous);
}

CUresult manual::cuMemcpyPeer(CUdeviceptr to, CUcontext to_context, CUdeviceptr from, CUcontext from_context,
                              size_t size) {
  return copy_between(to_context, from_context,
                      [&] { return forward::cuMemcpyPeerAsync(to, to_context, from, from_context, size, nullptr); });
}

CUresult manual::cuMemcpy3DPeer(const CUDA_MEMCPY3D_PEER* copy) {
  return copy_between(given(copy).dstContext, given(copy).srcContext,
                      [&] { return manual::cuMemcpy3DPeerAsync(copy, nullptr); });
}

CUresult manual::cuMemcpy3DPeerAsync(const CUDA_MEMCPY3D_PEER* copy, CUstream stream) {
  return copy_box({given(copy), BoxCopy::k3DPeer, stream}, kAsynchronous);
}

}  // namespace calrun::shim::cuda
