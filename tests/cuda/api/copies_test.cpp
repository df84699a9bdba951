#include <algorithm>
#include <cstring>

#include "tests/cuda/api/fixture.h"

namespace calrun::test::cuda {
namespace {

using Copies = CudaTest;

struct HostCopies : CudaTest, ::testing::WithParamInterface<HostKind> {
  int* host_ints(const Ints& values = Ints(kCount)) {
    int* ints = host_memory(GetParam(), values.size());
    std::ranges::copy(values, ints);
    return ints;
  }
};
INSTANTIATE_TEST_SUITE_P(Of, HostCopies, ::testing::ValuesIn(kHostKinds), ::testing::PrintToStringParamName());

TEST_P(HostCopies, EverySizeArrivesWholeAndTouchesNothingElse) {
  constexpr size_t kLargest = 80 * kMiB;
  constexpr size_t kRoom = kLargest + 64;
  auto* source = host_memory<uint8_t>(GetParam(), kRoom);
  auto* back = host_memory<uint8_t>(GetParam(), kRoom);
  std::memcpy(source, noise(kRoom).data(), kRoom);
  const CUdeviceptr middle = allocate(kRoom);
  for (const size_t size : std::vector<size_t>{0, 1, 3, 255, 4096, 65537, kMiB - 1, 9 * kMiB + 5, kLargest}) {
    for (const bool async : {false, true}) {
      ok(cuMemsetD8(middle, 0xEE, size + 8));
      std::memset(back, 0xDD, size + 8);
      const uint8_t* from = source + (async ? 5 : 2);
      ok(async ? cuMemcpyHtoDAsync(middle + 1, from, size, stream) : cuMemcpyHtoD(middle + 1, from, size));
      ok(async ? cuMemcpyDtoHAsync(back + 3, middle, size + 2, stream) : cuMemcpyDtoH(back + 3, middle, size + 2));
      if (async) ok(cuStreamSynchronize(stream));
      EXPECT_EQ(std::memcmp(back + 4, from, size), 0) << size << " " << async;
      EXPECT_EQ((Bytes{back[2], back[3], back[size + 4], back[size + 5]}), (Bytes{0xDD, 0xEE, 0xEE, 0xDD})) << size;
    }
  }
}

TEST_P(HostCopies, TheUnifiedCallsFindEachDirection) {
  const CUdeviceptr second = allocate(kSize);
  for (const bool async : {false, true}) {
    const Ints values = pattern(kCount, async ? 10 : 20);
    int* last = host_ints();
    const std::array route = {address_of(host_ints(values)), data, second, address_of(host_ints()), address_of(last)};
    for (size_t step = 1; step < route.size(); ++step) {
      ok(async ? cuMemcpyAsync(route[step], route[step - 1], kSize, stream)
               : cuMemcpy(route[step], route[step - 1], kSize));
    }
    ok(cuCtxSynchronize());
    EXPECT_EQ(ints_at(last), values) << async;
  }
}

TEST_P(HostCopies, OnlyPageableSourcesAreReadAtTheCall) {
  const bool pageable = GetParam() == HostKind::kPageable;
  int* source = host_ints(Ints(kCount, 1));
  Gate gate = hold(stream);
  // A copy from pageable memory is allowed to wait for the stream.
  if (pageable) gate.open_soon();
  ok(cuMemcpyHtoDAsync(data, source, kSize, stream));
  std::fill_n(source, kCount, 2);
  gate.open();
  EXPECT_EQ(fetch(data, kCount), Ints(kCount, pageable ? 1 : 2));
}

TEST_P(HostCopies, OnlyPageableDestinationsAreWrittenByTheReturn) {
  const bool pageable = GetParam() == HostKind::kPageable;
  int* out = host_ints();
  CUevent done = make_event();
  Gate gate = hold(stream);
  increment(data, stream);
  if (pageable) gate.open_soon();
  ok(cuMemcpyDtoHAsync(out, data, kSize, stream));
  ok(cuEventRecord(done, stream));
  EXPECT_EQ(ints_at(out), pageable ? pattern(kCount, 1) : Ints(kCount));
  gate.open();
  ASSERT_TRUE(eventually([&] { return cuEventQuery(done) == CUDA_SUCCESS; }));
  EXPECT_EQ(ints_at(out), pattern(kCount, 1));
}

TEST_P(HostCopies, SynchronousOnesWaitForEarlierWorkAndAreDoneWithTheHostOnReturn) {
  int* ints = host_ints(pattern(kCount, 30));
  Gate first = hold(stream);
  fill(data, -1, stream);
  first.open_soon();
  ok(cuMemcpyHtoD(data, ints, kSize));
  std::fill_n(ints, kCount, 0);
  Gate second = hold(stream);
  increment(data, stream);
  second.open_soon();
  ok(cuMemcpyDtoH(ints, data, kSize));
  EXPECT_EQ(ints_at(ints), pattern(kCount, 31));
}

TEST_P(HostCopies, OneHostBufferCanCarryDataOutAndBackInManyTimes) {
  int* relay = host_ints();
  for (int round = 0; round < 100; ++round) {
    increment(data, stream);
    ok(cuMemcpyDtoHAsync(relay, data, kSize, stream));
    fill(data, -1, stream);
    ok(cuMemcpyHtoDAsync(data, relay, kSize, stream));
  }
  EXPECT_EQ(fetch(data, kCount), pattern(kCount, 100));
}

TEST_P(HostCopies, ABatchMixesDirections) {
  int* out = host_ints();
  const CUdeviceptr from_host = allocate(kSize);
  const CUdeviceptr from_device = upload(Ints(kCount));
  std::array to = {from_host, address_of(out), from_device};
  std::array from = {address_of(host_ints(pattern(kCount, 60))), data, data + 4};
  std::array<size_t, 3> sizes = {kSize, kSize, 8};
  CUmemcpyAttributes attributes{};
  attributes.srcAccessOrder = CU_MEMCPY_SRC_ACCESS_ORDER_STREAM;
  size_t first = 0;
  ok(cuMemcpyBatchAsync(to.data(), from.data(), sizes.data(), to.size(), &attributes, &first, 1, stream));
  ok(cuStreamSynchronize(stream));
  EXPECT_EQ(fetch(from_host, kCount), pattern(kCount, 60));
  EXPECT_EQ(ints_at(out), pattern(kCount));
  EXPECT_EQ(fetch(from_device, 3), (Ints{1, 2, 0}));
}

TEST_P(HostCopies, ABatchCanBeToldToReadItsSourceAtTheCall) {
  int* source = host_ints(Ints(kCount, 1));
  CUdeviceptr from = address_of(source);
  size_t size = kSize;
  size_t first = 0;
  CUmemcpyAttributes attributes{};
  attributes.srcAccessOrder = CU_MEMCPY_SRC_ACCESS_ORDER_DURING_API_CALL;
  Gate gate = hold(stream);
  gate.open_soon();
  ok(cuMemcpyBatchAsync(&data, &from, &size, 1, &attributes, &first, 1, stream));
  std::fill_n(source, kCount, 2);
  EXPECT_EQ(fetch(data, kCount), Ints(kCount, 1));
}

TEST_P(HostCopies, RangesPastADeviceAllocationAreRefusedAtTheCall) {
  int* host = host_ints(Ints(2 * kCount, -1));
  EXPECT_EQ(cuMemcpyHtoD(data, host, kSize + 4), CUDA_ERROR_INVALID_VALUE);
  EXPECT_EQ(cuMemcpyDtoH(host, data + 4, kSize), CUDA_ERROR_INVALID_VALUE);
  EXPECT_EQ(cuMemcpyHtoDAsync(data + 4, host, kSize, stream), CUDA_ERROR_INVALID_VALUE);
  EXPECT_EQ(cuMemcpyDtoHAsync(host, data, kSize + 4, stream), CUDA_ERROR_INVALID_VALUE);
  EXPECT_EQ(cuMemcpyHtoD(0, host, kSize), CUDA_ERROR_INVALID_VALUE);
  EXPECT_EQ(fetch(data, kCount), pattern(kCount));
  EXPECT_EQ(ints_at(host), Ints(kCount, -1));
}

TEST_F(Copies, WithinTheDeviceKeepToTheirRange) {
  const CUdeviceptr second = upload(Ints(6, -1));
  ok(cuMemcpyDtoD(second + 4, data + 40, 8));
  ok(cuMemcpyDtoDAsync(second + 16, data + 80, 4, stream));
  ok(cuMemcpyDtoD(second, data, 0));
  EXPECT_EQ(cuMemcpyDtoD(second, data, kSize), CUDA_ERROR_INVALID_VALUE);
  EXPECT_EQ(cuMemcpyDtoDAsync(data, second, kSize, stream), CUDA_ERROR_INVALID_VALUE);
  EXPECT_EQ(fetch(second, 6), (Ints{-1, 10, 11, -1, 20, -1}));
}

TEST_F(Copies, BetweenEveryTwoKindsOfHostMemoryWork) {
  for (const HostKind from_kind : kHostKinds) {
    for (const HostKind to_kind : kHostKinds) {
      int* from = host_memory(from_kind, kCount);
      int* to = host_memory(to_kind, kCount);
      std::ranges::copy(pattern(kCount), from);
      ok(cuMemcpy(address_of(to), address_of(from), kSize));
      EXPECT_EQ(ints_at(to), pattern(kCount));
    }
  }
}

TEST_F(Copies, ABatchNeedsAnAccessOrderAndAStreamOfItsOwn) {
  CUdeviceptr to = allocate(kSize);
  size_t size = kSize;
  size_t first = 0;
  CUmemcpyAttributes attributes{};
  EXPECT_EQ(cuMemcpyBatchAsync(&to, &data, &size, 1, &attributes, &first, 1, stream), CUDA_ERROR_INVALID_VALUE);
  attributes.srcAccessOrder = CU_MEMCPY_SRC_ACCESS_ORDER_STREAM;
  EXPECT_EQ(cuMemcpyBatchAsync(&to, &data, &size, 1, &attributes, &first, 1, nullptr), CUDA_ERROR_INVALID_VALUE);
}

}  // namespace
}  // namespace calrun::test::cuda
