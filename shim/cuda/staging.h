#pragma once

// Moves the application's own memory through pinned staging, a chunk at a time.

#include <functional>

#include "shim/core/host_region.h"
#include "shim/core/staging.h"
#include "shim/cuda/client.h"

namespace calrun::shim::cuda {

inline constexpr size_t kChunkBytes = size_t{1} << 20;

struct Chunks {
  std::vector<HostRegion> host;
  // Queues the copy between the device and this address, where the chunk lies without its gaps.
  std::function<void(size_t chunk, CUdeviceptr staged)> enqueue;
};

enum class Timing {
  kAtCall,    // As for pageable memory: the call returns when the application's memory has been read or filled.
  kInStream,  // As for pinned memory: host functions in the stream read or fill it.
};

void upload(CUstream stream, const Chunks& chunks, Timing timing);
void download(CUstream stream, const Chunks& chunks, Timing timing);

}  // namespace calrun::shim::cuda
