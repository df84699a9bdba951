#pragma once

// Moves the application's own memory through pinned staging, a piece at a time.

#include <functional>

#include "shim/core/host_region.h"
#include "shim/cuda/client.h"

namespace calrun::shim::cuda {

inline constexpr size_t kPieceBytes = size_t{1} << 20;

struct Piece {
  HostRegion host;
  // Queues the copy between the device and this address, where the piece lies without its gaps.
  std::function<void(CUdeviceptr staged)> enqueue;
};

enum class Timing {
  kAtCall,    // As for pageable memory: the call returns when the application's memory has been read or filled.
  kInStream,  // As for pinned memory: host functions in the stream read or fill it.
};

void upload(CUstream stream, const std::vector<Piece>& pieces, Timing timing);
void download(CUstream stream, const std::vector<Piece>& pieces, Timing timing);

}  // namespace calrun::shim::cuda
