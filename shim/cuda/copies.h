#pragma once

// Every copy is one of these two. Sides that are the application's own memory are staged.

#include "shim/cuda/client.h"

namespace calrun::shim::cuda {

enum class Pace {
  kSynchronous,  // A call without Async in its name.
  kAsynchronous,
  kSourceInStream,  // Also a pageable source is read in the stream's order.
  kSourceAtCall,    // Also a pinned source is read before the call returns.
};

struct Operand {
  CUdeviceptr address;
  // The call says so. Otherwise the address decides.
  bool is_on_device = false;
};

CUresult copy_linear(Operand to, Operand from, size_t size, CUstream stream, Pace pace);
CUresult copy_box(BoxCopy copy, Pace pace);

// For a graph's node, which cannot be staged.
void make_reachable(CUDA_MEMCPY3D& box);

}  // namespace calrun::shim::cuda
