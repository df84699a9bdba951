#include <algorithm>

#include "tests/cuda/api/fixture.h"

namespace calrun::test::cuda {
namespace {

struct Memsets : CudaTest {
  // Sets `rows` rows of 13 elements, starting one element in.
  template <class T, class Call>
  void expect_set(T value, size_t rows, const Call& call) {
    std::vector<T> expected(4 * kPitch / sizeof(T), 0x11);
    const CUdeviceptr target = upload(expected);
    ok(call(target + sizeof(T), value));
    for (size_t row = 0; row < rows; ++row) std::fill_n(&expected[row * kPitch / sizeof(T) + 1], kWidth, value);
    EXPECT_EQ(fetch<T>(target, expected.size()), expected) << sizeof(T);
  }

  template <class T>
  void expect_runs(T value, CUresult (*set)(CUdeviceptr, T, size_t),
                   CUresult (*set_async)(CUdeviceptr, T, size_t, CUstream)) {
    expect_set(value, 1, [&](CUdeviceptr at, T to) { return set(at, to, kWidth); });
    expect_set(value, 1, [&](CUdeviceptr at, T to) { return set_async(at, to, kWidth, stream); });
  }

  template <class T>
  void expect_rectangles(T value, CUresult (*set)(CUdeviceptr, size_t, T, size_t, size_t),
                         CUresult (*set_async)(CUdeviceptr, size_t, T, size_t, size_t, CUstream)) {
    expect_set(value, 3, [&](CUdeviceptr at, T to) { return set(at, kPitch, to, kWidth, 3); });
    expect_set(value, 3, [&](CUdeviceptr at, T to) { return set_async(at, kPitch, to, kWidth, 3, stream); });
  }

  static constexpr size_t kPitch = 512;
  static constexpr size_t kWidth = 13;
};

TEST_F(Memsets, OfEachWidthSetTheirRunAlone) {
  expect_runs<uint8_t>(0xA1, cuMemsetD8, cuMemsetD8Async);
  expect_runs<uint16_t>(0xA1B2, cuMemsetD16, cuMemsetD16Async);
  expect_runs<uint32_t>(0xA1B2C3D4, cuMemsetD32, cuMemsetD32Async);
}

TEST_F(Memsets, OfEachWidthSetTheirRectangleAlone) {
  expect_rectangles<uint8_t>(0xA1, cuMemsetD2D8, cuMemsetD2D8Async);
  expect_rectangles<uint16_t>(0xA1B2, cuMemsetD2D16, cuMemsetD2D16Async);
  expect_rectangles<uint32_t>(0xA1B2C3D4, cuMemsetD2D32, cuMemsetD2D32Async);
}

TEST_F(Memsets, ASynchronousOneOfPinnedMemoryIsDoneOnReturn) {
  int* ints = pinned(kCount);
  Gate gate = hold(stream);
  gate.open_soon();
  ok(cuMemsetD32(address_of(ints), 12, kCount));
  EXPECT_EQ(ints_at(ints), Ints(kCount, 12));
}

TEST_F(Memsets, MisalignedOrOverlongOnesAreRefusedAndEmptyOnesDoNothing) {
  EXPECT_EQ(cuMemsetD8(data, 1, 0), CUDA_SUCCESS);
  EXPECT_EQ(cuMemsetD32(data + 2, 1, 4), CUDA_ERROR_INVALID_VALUE);
  EXPECT_EQ(cuMemsetD16Async(data + 1, 1, 4, stream), CUDA_ERROR_INVALID_VALUE);
  EXPECT_EQ(cuMemsetD8(data, 1, kSize + 1), CUDA_ERROR_INVALID_VALUE);
  EXPECT_EQ(cuMemsetD32Async(data + 4, 1, kCount, stream), CUDA_ERROR_INVALID_VALUE);
  EXPECT_EQ(cuMemsetD2D8(data, kPitch, 1, 8, 2), CUDA_ERROR_INVALID_VALUE);
  EXPECT_EQ(fetch(data, kCount), pattern(kCount));
}

}  // namespace
}  // namespace calrun::test::cuda
