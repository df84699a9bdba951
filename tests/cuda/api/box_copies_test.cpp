#include <algorithm>

#include "tests/cuda/api/boxes.h"
#include "tests/cuda/api/fixture.h"

namespace calrun::test::cuda {
namespace {

// A box goes from the host to the device, across the device and back to the host, each time into other surroundings.
struct BoxCopies : CudaTest, ::testing::WithParamInterface<HostKind> {
  using Copy = std::function<CUresult(const Side& to, const Side& from, const Box& box)>;

  uint8_t* host_bytes(const Bytes& bytes) {
    auto* host = host_memory<uint8_t>(GetParam(), bytes.size());
    std::ranges::copy(bytes, host);
    return host;
  }

  void expect_round_trip(const Box& box, const Copy& copy) {
    std::array<Placement, 4> at;
    std::array<Bytes, 4> before;
    for (size_t stop = 0; stop < at.size(); ++stop) {
      const bool is_host = stop == 0 || stop == 3;
      const size_t pitch = is_host ? box.width + 11 + stop : (box.width / 512 + 1 + stop) * 512;
      at[stop] = {pitch, box.height + 5 + stop, 3 + stop, 4 - stop, box.depth > 1 ? stop : 0};
      before[stop] = noise(pitch * at[stop].rows * (at[stop].z + box.depth), stop);
    }
    const CUdeviceptr first = upload(before[1]);
    const CUdeviceptr second = upload(before[2]);
    uint8_t* back = host_bytes(before[3]);
    ok(copy(device_side(first, at[1]), host_side(host_bytes(before[0]), at[0]), box));
    ok(copy(device_side(second, at[2]), device_side(first, at[1]), box));
    ok(copy(host_side(back, at[3]), device_side(second, at[2]), box));
    ok(cuStreamSynchronize(stream));
    EXPECT_EQ(Bytes(back, back + before[3].size()), with_box(before[3], at[3], before[0], at[0], box));
    EXPECT_EQ(fetch<uint8_t>(first, before[1].size()), with_box(before[1], at[1], before[0], at[0], box));
    EXPECT_EQ(fetch<uint8_t>(second, before[2].size()), with_box(before[2], at[2], before[0], at[0], box));
  }

  static CUmemcpy3DOperand operand_of(const Side& side) {
    CUmemcpy3DOperand operand{};
    operand.type = CU_MEMCPY_OPERAND_TYPE_POINTER;
    operand.op.ptr.ptr = side.address + (side.at.z * side.at.rows + side.at.y) * side.at.pitch + side.at.x;
    operand.op.ptr.rowLength = side.at.pitch;
    operand.op.ptr.layerHeight = side.at.rows;
    return operand;
  }
};
INSTANTIATE_TEST_SUITE_P(Of, BoxCopies, ::testing::ValuesIn(kHostKinds), ::testing::PrintToStringParamName());

TEST_P(BoxCopies, RectanglesLeaveTheGapsUntouched) {
  for (const auto call : {cuMemcpy2D, cuMemcpy2DUnaligned}) {
    expect_round_trip({37, 9}, [&](const Side& to, const Side& from, const Box& box) {
      const CUDA_MEMCPY2D copy = describe_2d(to, from, box);
      return call(&copy);
    });
  }
}

TEST_P(BoxCopies, RectanglesOfAnyShapeGoInAStream) {
  for (const Box& shape : {Box{37, 9}, Box{1, 700}, Box{5000, 1}, Box{3001, 3000}}) {
    expect_round_trip(shape, [&](const Side& to, const Side& from, const Box& box) {
      const CUDA_MEMCPY2D copy = describe_2d(to, from, box);
      return cuMemcpy2DAsync(&copy, stream);
    });
  }
}

TEST_P(BoxCopies, VolumesLeaveTheGapsUntouched) {
  expect_round_trip({21, 6, 4}, [](const Side& to, const Side& from, const Box& box) {
    const CUDA_MEMCPY3D copy = describe_3d(to, from, box);
    return cuMemcpy3D(&copy);
  });
  expect_round_trip({1001, 300, 20}, [&](const Side& to, const Side& from, const Box& box) {
    const CUDA_MEMCPY3D copy = describe_3d(to, from, box);
    return cuMemcpy3DAsync(&copy, stream);
  });
}

TEST_P(BoxCopies, UnifiedAddressesNeedNoDirection) {
  expect_round_trip({21, 6, 4}, [&](const Side& to, const Side& from, const Box& box) {
    const CUDA_MEMCPY3D copy = describe_3d(unified_side(to.address, to.at), unified_side(from.address, from.at), box);
    return cuMemcpy3DAsync(&copy, stream);
  });
}

TEST_P(BoxCopies, VolumesGoInBatches) {
  expect_round_trip({21, 6, 4}, [&](const Side& to, const Side& from, const Box& box) {
    std::array<CUDA_MEMCPY3D_BATCH_OP, 2> halves{};
    for (size_t half = 0; half < halves.size(); ++half) {
      std::array sides = {from, to};
      for (Side& side : sides) side.at.z += half * box.depth / 2;
      halves[half] = {operand_of(sides[0]),
                      operand_of(sides[1]),
                      {box.width, box.height, box.depth / 2},
                      CU_MEMCPY_SRC_ACCESS_ORDER_STREAM,
                      0};
    }
    return cuMemcpy3DBatchAsync(halves.size(), halves.data(), 0, stream);
  });
}

TEST_P(BoxCopies, AShortPitchOrARowPastTheAllocationIsRefused) {
  const uint8_t* host = host_bytes(noise(4096));
  const CUDA_MEMCPY2D short_pitch = describe_2d(device_side(data, {40}), host_side(host, {16}), {32, 4});
  EXPECT_EQ(cuMemcpy2D(&short_pitch), CUDA_ERROR_INVALID_VALUE);
  const CUDA_MEMCPY2D too_tall = describe_2d(device_side(data, {40}), host_side(host, {40}), {32, 11});
  EXPECT_EQ(cuMemcpy2DAsync(&too_tall, stream), CUDA_ERROR_INVALID_VALUE);
  EXPECT_EQ(fetch(data, kCount), pattern(kCount));
}

}  // namespace
}  // namespace calrun::test::cuda
