#define CUDA_API_PER_THREAD_DEFAULT_STREAM

#include "tests/cuda/api/fixture.h"

namespace calrun::test::cuda {
namespace {

// In this file the null stream is the thread's own. In the fixture's helpers it is still the legacy one.
struct PerThreadDefault : CudaTest {
  CUresult increment_on_null(CUdeviceptr ints) const {
    return cuLaunchKernel(kernel("increment"), 1, 1, 1, kCount, 1, 1, 0, nullptr, parameters_of(ints, kCount).data(),
                          nullptr);
  }

  static unsigned long long id_of(CUstream of) { return query<unsigned long long>(cuStreamGetId, of); }
};

TEST_F(PerThreadDefault, NullMeansTheThreadsOwnStream) {
  const unsigned long long own = id_of(nullptr);
  EXPECT_EQ(id_of(CU_STREAM_PER_THREAD), own);
  EXPECT_NE(id_of(CU_STREAM_LEGACY), own);
  on_another_thread([&] {
    ok(cuCtxSetCurrent(context));
    EXPECT_NE(id_of(nullptr), own);
  });
}

TEST_F(PerThreadDefault, ItsWorkIgnoresOtherBlockingStreams) {
  int* host = pinned(kCount);
  const Gate gate = hold(stream);
  ok(cuMemsetD32(data, 7, kCount));
  ok(increment_on_null(data));
  ok(cuMemcpyDtoH(host, data, kSize));
  ok(cuMemcpyHtoDAsync(data, host, kSize, nullptr));
  ok(increment_on_null(data));
  ok(cuMemcpyAsync(address_of(host), data, kSize, nullptr));
  ok(cuStreamSynchronize(nullptr));
  EXPECT_EQ(ints_at(host), Ints(kCount, 9));
}

TEST_F(PerThreadDefault, ItsWorkIgnoresOtherThreads) {
  int* host = pinned(kCount);
  const Gate gate = hold(CU_STREAM_PER_THREAD);
  on_another_thread([&] {
    ok(cuCtxSetCurrent(context));
    ok(increment_on_null(address_of(host)));
    ok(cuStreamSynchronize(nullptr));
    EXPECT_EQ(ints_at(host), Ints(kCount, 1));
  });
  EXPECT_EQ(cuStreamQuery(nullptr), CUDA_ERROR_NOT_READY);
}

TEST_F(PerThreadDefault, ItsWorkWaitsForTheLegacyStream) {
  CUevent event = make_event();
  std::atomic<int> calls = 0;
  Gate gate = hold(CU_STREAM_LEGACY);
  fill(data, 10, CU_STREAM_LEGACY);
  ok(increment_on_null(data));
  ok(cuLaunchHostFunc(nullptr, count_call, &calls));
  ok(cuEventRecord(event, nullptr));
  EXPECT_EQ(cuEventQuery(event), CUDA_ERROR_NOT_READY);
  gate.open_soon();
  Ints seen(kCount);
  ok(cuMemcpyDtoH(seen.data(), data, kSize));
  EXPECT_EQ(seen, Ints(kCount, 11));
  EXPECT_EQ(calls, 1);
}

TEST_F(PerThreadDefault, ItCanBeCaptured) {
  ok(cuStreamBeginCapture(nullptr, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
  EXPECT_EQ(increment_on_null(data), CUDA_SUCCESS);
  CUgraph graph = keep(query<CUgraph>(cuStreamEndCapture, nullptr), cuGraphDestroy);
  CUgraphExec executable = keep(get(cuGraphInstantiate, graph, 0), cuGraphExecDestroy);
  for (int round = 0; round < 2; ++round) ok(cuGraphLaunch(executable, nullptr));
  EXPECT_EQ(fetch(data, kCount), pattern(kCount, 2));
}

}  // namespace
}  // namespace calrun::test::cuda
