#pragma once

// As much of CUDA C++ as the test kernels use, for the host compiler.

#include <type_traits>

#include "tests/cuda/driver/twin_runtime.h"

template <typename T>
T& at(T* base, long long index = 0) {
  constexpr bool kMayWrite = std::is_same_v<T, std::remove_cv_t<T>>;
  return *static_cast<T*>(calrun::test_driver::twin::reach(base + index, sizeof(T), kMayWrite));
}

template <typename T>
T tex1Dfetch(unsigned long long texture, int index) {
  return calrun::test_driver::twin::fetch(texture, index);
}

template <typename T>
T tex2D(unsigned long long texture, float x, float y) {
  return calrun::test_driver::twin::sample(texture, x, y);
}

// NOLINTBEGIN(bugprone-reserved-identifier): CUDA's own names
#define __global__
#define __device__
#define __managed__
#define __constant__ const
#define __nanosleep(nanoseconds) calrun::test_driver::twin::pause()
// NOLINTEND(bugprone-reserved-identifier)
#define gridDim calrun::test_driver::twin::position().grid_size
#define blockDim calrun::test_driver::twin::position().block_size
#define blockIdx calrun::test_driver::twin::position().block
#define threadIdx calrun::test_driver::twin::position().thread
#define dynamic_shared_size() calrun::test_driver::twin::position().shared_size
#define printf calrun::test_driver::twin::print
#define surf2Dwrite calrun::test_driver::twin::write_to_surface
#define cudaGraphSetConditional calrun::test_driver::twin::set_conditional
#undef assert
#define assert(condition) \
  ((condition) ? void()   \
               : calrun::test_driver::twin::fail_assertion(#condition, __FILE__, __LINE__, __PRETTY_FUNCTION__))
