#pragma once

// What the kernels need beyond CUDA C++. The host compiler gets the same from twin_language.h.

#ifdef __CUDACC__

#include <cassert>
#include <cstdio>

// Every access to memory goes through this, so that a host twin can translate the address, or fault.
template <typename T>
__device__ T& at(T* base, long long index = 0) {
  return base[index];
}

__device__ inline unsigned dynamic_shared_size() {
  unsigned size;
  asm("mov.u32 %0, %%dynamic_smem_size;" : "=r"(size));
  return size;
}

#else
#include "tests/cuda/driver/twin_language.h"
#endif

// These loops cover `count` items with a grid of any size.
// NOLINTBEGIN(bugprone-macro-parentheses): it declares `index`
#define FOR_EACH(index, axis, count)                                                  \
  for (int index = blockIdx.axis * blockDim.axis + threadIdx.axis; (index) < (count); \
       (index) += gridDim.axis * blockDim.axis)
// NOLINTEND(bugprone-macro-parentheses)
