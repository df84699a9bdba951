#pragma once

// Descriptions of 2D and 3D copies, and what those copies should do.

#include "tests/cuda/support/driver.h"

namespace calrun::test::cuda {

// Where a box lies in its memory. Lengths along a row are in bytes, and `rows` is the height of a slice.
struct Placement {
  size_t pitch = 0;
  size_t rows = 0;
  size_t x = 0;
  size_t y = 0;
  size_t z = 0;
};

struct Box {
  size_t width = 1;
  size_t height = 1;
  size_t depth = 1;
};

struct Side {
  CUmemorytype type;
  CUdeviceptr address;
  CUarray array;
  Placement at;
};

Side host_side(const void* host, const Placement& at = {});
Side device_side(CUdeviceptr address, const Placement& at = {});
Side unified_side(CUdeviceptr address, const Placement& at = {});
Side array_side(CUarray array, const Placement& at = {});

CUDA_MEMCPY2D describe_2d(const Side& to, const Side& from, const Box& box);
CUDA_MEMCPY3D describe_3d(const Side& to, const Side& from, const Box& box);
CUDA_MEMCPY3D_PEER describe_peer(const Side& to, CUcontext to_context, const Side& from, CUcontext from_context,
                                 const Box& box);
// A plain run of bytes, in the form that a graph's node takes.
CUDA_MEMCPY3D describe_run(Side to, Side from, size_t size);

// `to`, with the box copied into it.
Bytes with_box(Bytes to, const Placement& to_at, const Bytes& from, const Placement& from_at, const Box& box);

}  // namespace calrun::test::cuda
