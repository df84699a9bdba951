// Copies among device and pinned memory. The shim has staged whatever else the application named.

#include <bit>

#include "daemon/cuda/marshallers.h"

namespace calrun::worker::cuda {
namespace {

CUresult copy_on_dedicated_stream(const LinearCopy& copy, Stream& clients) {
  if (!clients.dedicated) clients.dedicated = std::make_unique<Stream>(clients.context, Stream::kNonBlocking, 0);
  if (copy.lane == LinearCopy::kDedicatedAfterClients) clients.dedicated->wait_for(clients);
  check(driver().cuMemcpyAsync(copy.to, copy.from, copy.size, clients.dedicated->real));
  clients.wait_for(*clients.dedicated);
  return CUDA_SUCCESS;
}

}  // namespace

int32_t handlers::Copy(Client& client, Request& request) {
  const auto copy = request.in.get<LinearCopy>();
  const Bytes inline_source = request.in.get_array();
  client.objects.check_range(copy.to, std::max(copy.size, copy.reach_to));
  if (inline_source.data() == nullptr) client.objects.check_range(copy.from, std::max(copy.size, copy.reach_from));
  Stream& stream = client.enqueue_on(copy.stream);
  client.tenant.record.bytes_moved.add(copy.size);
  if (inline_source.data() == nullptr && copy.lane != LinearCopy::kClients && !stream.is_capturing())
    return copy_on_dedicated_stream(copy, stream);
  if (inline_source.data() == nullptr) return driver().cuMemcpyAsync(copy.to, copy.from, copy.size, stream.real);
  // The driver takes the bytes of a small pageable source at the call, but a capture would keep the pointer.
  require(inline_source.size() == copy.size);
  require(!stream.is_capturing(), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
  return driver().cuMemcpyHtoDAsync_v2(copy.to, inline_source.data(), copy.size, stream.real);
}

int32_t handlers::CopyBox(Client& client, Request& request) {
  const auto copy = request.in.get<BoxCopy>();
  CUDA_MEMCPY3D_PEER box = copy.box;
  if (copy.form != BoxCopy::k3DPeer) require(box.srcContext == nullptr && box.dstContext == nullptr);
  if (copy.form == BoxCopy::k2D) require(box.Depth == 1 && box.srcZ == 0 && box.dstZ == 0);
  translate_in(client, box);
  CUstream stream = client.enqueue_on(copy.stream).real;
  client.tenant.record.bytes_moved.add(box.WidthInBytes * box.Height * box.Depth);
  if (copy.form == BoxCopy::k3DPeer) return driver().cuMemcpy3DPeerAsync(&box, stream);
  if (copy.form != BoxCopy::k2D) {
    const auto plain = std::bit_cast<CUDA_MEMCPY3D>(box);
    return driver().cuMemcpy3DAsync_v2(&plain, stream);
  }
  const CUDA_MEMCPY2D flat{box.srcXInBytes, box.srcY,          box.srcMemoryType, box.srcHost,
                           box.srcDevice,   box.srcArray,      box.srcPitch,      box.dstXInBytes,
                           box.dstY,        box.dstMemoryType, box.dstHost,       box.dstDevice,
                           box.dstArray,    box.dstPitch,      box.WidthInBytes,  box.Height};
  return driver().cuMemcpy2DAsync_v2(&flat, stream);
}

}  // namespace calrun::worker::cuda
