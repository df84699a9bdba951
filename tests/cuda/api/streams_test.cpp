#include <future>

#include "tests/cuda/api/fixture.h"

namespace calrun::test::cuda {
namespace {

struct Streams : CudaTest {
  // Work put in `later` must wait for work that is held back in `earlier`.
  void expect_ordered(CUstream earlier, CUstream later) {
    Gate gate = hold(earlier);
    fill(data, 10, earlier);
    increment(data, later);
    ok(cuEventRecord(done, later));
    linger();
    EXPECT_EQ(cuEventQuery(done), CUDA_ERROR_NOT_READY);
    gate.open();
    ok(cuEventSynchronize(done));
    EXPECT_EQ(fetch(data, kCount), Ints(kCount, 11));
  }

  void expect_independent(CUstream held, CUstream running) {
    const Gate gate = hold(held);
    fill(address_of(out), ++rounds, running);
    ok(cuEventRecord(done, running));
    ASSERT_TRUE(eventually([&] { return cuEventQuery(done) == CUDA_SUCCESS; }));
    EXPECT_EQ(ints_at(out), Ints(kCount, rounds));
    EXPECT_EQ(cuStreamQuery(held), CUDA_ERROR_NOT_READY);
  }

  CUevent done = make_event();
  int* out = pinned(kCount);
  int rounds = 0;
};
using HostFunctions = Streams;
using StreamValues = Streams;

TEST_F(Streams, AreNotReadyUntilTheirWorkIsDone) {
  EXPECT_EQ(cuStreamQuery(stream), CUDA_SUCCESS);
  Gate gate = hold(stream);
  fill(address_of(out), 4, stream);
  EXPECT_EQ(cuStreamQuery(stream), CUDA_ERROR_NOT_READY);
  gate.open();
  ASSERT_TRUE(eventually([&] { return cuStreamQuery(stream) == CUDA_SUCCESS; }));
  EXPECT_EQ(ints_at(out), Ints(kCount, 4));
}

TEST_F(Streams, WorkStartsWithNoFurtherCall) {
  ok(launch(kernel("fill"), {}, stream, out, 3, 1));
  EXPECT_TRUE(eventually([&] { return std::atomic_ref(*out) == 3; }));
}

TEST_F(Streams, TheLegacyOneAndBlockingOnesWaitForEachOther) {
  for (CUstream legacy : {CUstream{}, CU_STREAM_LEGACY}) {
    expect_ordered(stream, legacy);
    expect_ordered(legacy, stream);
  }
}

TEST_F(Streams, LegacyWorkOrdersTwoBlockingOnes) {
  CUstream other = make_stream();
  Gate gate = hold(stream);
  fill(data, 10, stream);
  ok(launch(kernel("nothing"), {}, nullptr));
  increment(data, other);
  gate.open_soon();
  EXPECT_EQ(fetch(data, kCount), Ints(kCount, 11));
}

TEST_F(Streams, BlockingOnesDoNotWaitForEachOther) { expect_independent(stream, make_stream()); }

TEST_F(Streams, NonBlockingOnesAndTheLegacyOneIgnoreEachOther) {
  CUstream apart = make_stream(CU_STREAM_NON_BLOCKING);
  expect_independent(apart, nullptr);
  expect_independent(nullptr, apart);
  const Gate gate = hold(apart);
  EXPECT_EQ(fetch(data, kCount), pattern(kCount));
}

TEST_F(Streams, ThePerThreadOneIsABlockingStream) {
  expect_ordered(CU_STREAM_PER_THREAD, nullptr);
  expect_ordered(nullptr, CU_STREAM_PER_THREAD);
  expect_independent(CU_STREAM_PER_THREAD, stream);
}

TEST_F(Streams, KnowTheirFlagsContextDeviceAndId) {
  CUstream apart = make_stream(CU_STREAM_NON_BLOCKING);
  EXPECT_EQ(query<unsigned>(cuStreamGetFlags, stream), CU_STREAM_DEFAULT);
  EXPECT_EQ(query<unsigned>(cuStreamGetFlags, apart), CU_STREAM_NON_BLOCKING);
  for (CUstream each : {stream, CUstream{}, CU_STREAM_PER_THREAD}) {
    EXPECT_EQ(query<CUcontext>(cuStreamGetCtx, each), context);
    EXPECT_EQ(query<CUdevice>(cuStreamGetDevice, each), device);
    EXPECT_NE(query<unsigned long long>(cuStreamGetId, each), query<unsigned long long>(cuStreamGetId, apart));
  }
  EXPECT_EQ(cuStreamCreate(&apart, 0x80), CUDA_ERROR_INVALID_VALUE);
  EXPECT_EQ(cuStreamCreate(nullptr, 0), CUDA_ERROR_INVALID_VALUE);
}

TEST_F(Streams, PrioritiesAreClampedToTheirRange) {
  int greatest = 1;
  const int least = get(cuCtxGetStreamPriorityRange, &greatest);
  EXPECT_LE(greatest, least);
  for (const auto& [asked, given] : {std::pair(greatest, greatest), {greatest - 50, greatest}, {least + 50, least}}) {
    CUstream made = keep(get(cuStreamCreateWithPriority, CU_STREAM_NON_BLOCKING, asked), cuStreamDestroy);
    EXPECT_EQ(query<int>(cuStreamGetPriority, made), given);
  }
  EXPECT_EQ(query<int>(cuStreamGetPriority, stream), 0);
}

TEST_F(Streams, AttributesCanBeSetAndCopied) {
  constexpr CUstreamAttrID kPolicy = CU_STREAM_ATTRIBUTE_SYNCHRONIZATION_POLICY;
  CUstreamAttrValue value{};
  value.syncPolicy = CU_SYNC_POLICY_YIELD;
  ok(cuStreamSetAttribute(stream, kPolicy, &value));
  EXPECT_EQ(query<CUstreamAttrValue>(cuStreamGetAttribute, stream, kPolicy).syncPolicy, CU_SYNC_POLICY_YIELD);
  CUstream other = make_stream();
  ok(cuStreamCopyAttributes(other, stream));
  EXPECT_EQ(query<CUstreamAttrValue>(cuStreamGetAttribute, other, kPolicy).syncPolicy, CU_SYNC_POLICY_YIELD);
}

TEST_F(Streams, DestroyingOneReturnsAtOnceAndItsWorkStillRuns) {
  CUstream doomed = get(cuStreamCreate, 0);
  Gate gate = hold(doomed);
  fill(address_of(out), 6, doomed);
  ok(cuStreamDestroy(doomed));
  gate.open_soon();
  ok(cuCtxSynchronize());
  EXPECT_EQ(ints_at(out), Ints(kCount, 6));
}

// NVIDIA's driver holds a launch up while another thread is in some of these.
using ForwardedStreams = Streams;
TEST_F(ForwardedStreams, OneThreadCanReleaseOthersFromEveryKindOfWait) {
  CUstream apart = make_stream(CU_STREAM_NON_BLOCKING);
  const std::vector<std::function<CUresult()>> waits = {
      [&] { return cuStreamSynchronize(stream); }, [&] { return cuEventSynchronize(done); }, cuCtxSynchronize,
      [&] { return cuMemcpyDtoH(out + 1, data, kSize - sizeof(int)); }};
  std::vector<std::future<CUresult>> waiters;
  waiters.reserve(waits.size());
  ok(launch(kernel("wait_for_flag"), {}, stream, out));
  increment(data, stream);
  ok(cuEventRecord(done, stream));
  for (const auto& wait : waits) {
    waiters.push_back(std::async(std::launch::async, [&] {
      ok(cuCtxSetCurrent(context));
      return wait();
    }));
  }
  linger();
  EXPECT_EQ(launch(kernel("fill"), {}, apart, out, 1, 1), CUDA_SUCCESS);
  for (auto& waiter : waiters) EXPECT_EQ(waiter.get(), CUDA_SUCCESS);
  EXPECT_EQ(Ints(out + 1, out + kCount), pattern(kCount - 1, 1));
}

TEST_F(HostFunctions, RunInOrderWithKernels) {
  struct Log {
    const int* watched;
    Ints seen;
  } log = {out, {}};
  const CUhostFn note = [](void* to) { static_cast<Log*>(to)->seen.push_back(*static_cast<Log*>(to)->watched); };
  for (int round = 0; round < 200; ++round) {
    increment(address_of(out), stream);
    ok(cuLaunchHostFunc(stream, note, &log));
  }
  ok(cuStreamSynchronize(stream));
  EXPECT_EQ(log.seen, pattern(200, 1));
}

TEST_F(HostFunctions, WaitForTheirStreamButNotForTheApplication) {
  std::atomic<int> calls = 0;
  Gate gate = hold(stream);
  ok(cuLaunchHostFunc(stream, count_call, &calls));
  ok(cuLaunchHostFunc(nullptr, count_call, &calls));
  linger();
  EXPECT_EQ(calls, 0);
  gate.open();
  EXPECT_TRUE(eventually([&] { return calls == 2; }));
}

TEST_F(HostFunctions, BlockTheirOwnStreamAlone) {
  CUstream other = make_stream();
  std::atomic<bool> released = false;
  const CUhostFn block = [](void* flag) { eventually([=] { return static_cast<std::atomic<bool>*>(flag)->load(); }); };
  ok(cuLaunchHostFunc(stream, block, &released));
  increment(address_of(out), stream);
  fill(address_of(out), 20, other);
  ok(cuStreamSynchronize(other));
  EXPECT_EQ(cuStreamQuery(stream), CUDA_ERROR_NOT_READY);
  released = true;
  ok(cuStreamSynchronize(stream));
  EXPECT_EQ(ints_at(out), Ints(kCount, 21));
}

TEST_F(HostFunctions, SeeTheCopyBeforeThemAndFeedTheCopyAfter) {
  const CUhostFn add_one = [](void* ints) {
    for (int index = 0; index < kCount; ++index) ++static_cast<int*>(ints)[index];
  };
  for (const HostKind kind : {HostKind::kPinned, HostKind::kRegistered}) {
    int* relay = host_memory(kind, kCount);
    ok(cuMemcpyDtoHAsync(relay, data, kSize, stream));
    ok(cuLaunchHostFunc(stream, add_one, relay));
    ok(cuMemcpyHtoDAsync(data, relay, kSize, stream));
  }
  EXPECT_EQ(fetch(data, kCount), pattern(kCount, 2));
}

TEST_F(HostFunctions, CallbacksAreToldTheirStreamAndItsStatus) {
  using Calls = std::vector<std::pair<CUstream, CUresult>>;
  Calls calls;
  const CUstreamCallback note = [](CUstream in, CUresult status, void* to) {
    static_cast<Calls*>(to)->emplace_back(in, status);
  };
  Gate gate = hold(stream);
  ok(cuStreamAddCallback(stream, note, &calls, 0));
  ok(cuStreamAddCallback(nullptr, note, &calls, 0));
  EXPECT_EQ(cuStreamAddCallback(stream, note, &calls, 1), CUDA_ERROR_INVALID_VALUE);
  gate.open();
  ok(cuCtxSynchronize());
  EXPECT_EQ(calls, (Calls{{stream, CUDA_SUCCESS}, {nullptr, CUDA_SUCCESS}}));
}

TEST_F(StreamValues, AreWrittenInBothWidths) {
  ok(cuStreamWriteValue32(stream, data + 4, 77, 0));
  ok(cuStreamWriteValue64(stream, data + 8, (uint64_t{9} << 32) + 8, 0));
  ok(cuStreamWriteValue32(stream, address_of(out), 5, 0));
  EXPECT_EQ(fetch(data, 5), (Ints{0, 77, 8, 9, 4}));
  EXPECT_EQ(*out, 5);
}

TEST_F(StreamValues, EachKindOfWaitHoldsTheStreamUntilItIsMet) {
  struct Case {
    unsigned kind;
    int unmet;
    int met;
  };
  for (const auto& [kind, unmet, met] : {Case{CU_STREAM_WAIT_VALUE_GEQ, 5, 9}, Case{CU_STREAM_WAIT_VALUE_EQ, 7, 6},
                                         Case{CU_STREAM_WAIT_VALUE_AND, 9, 2}}) {
    for (const bool wide : {false, true}) {
      *out = unmet;
      ok(wide ? cuStreamWaitValue64(stream, address_of(out), 6, kind)
              : cuStreamWaitValue32(stream, address_of(out), 6, kind));
      increment(data, stream);
      linger();
      EXPECT_EQ(cuStreamQuery(stream), CUDA_ERROR_NOT_READY) << kind << " " << wide;
      std::atomic_ref(*out).store(met);
      ok(cuStreamSynchronize(stream));
    }
  }
  EXPECT_EQ(fetch(data, kCount), pattern(kCount, 6));
}

TEST_F(StreamValues, ABatchRunsInOrder) {
  std::array<CUstreamBatchMemOpParams, 3> batch{};
  batch[0].writeValue = {CU_STREAM_MEM_OP_WRITE_VALUE_32, address_of(out), {11}, 0, 0};
  batch[1].waitValue = {CU_STREAM_MEM_OP_WAIT_VALUE_32, address_of(out + 1), {1}, CU_STREAM_WAIT_VALUE_EQ, 0};
  batch[2].writeValue = {CU_STREAM_MEM_OP_WRITE_VALUE_32, address_of(out + 2), {33}, 0, 0};
  ok(cuStreamBatchMemOp(stream, batch.size(), batch.data(), 0));
  EXPECT_TRUE(eventually([&] { return std::atomic_ref(out[0]) == 11; }));
  EXPECT_EQ(out[2], 0);
  std::atomic_ref(out[1]).store(1);
  ok(cuStreamSynchronize(stream));
  EXPECT_EQ(out[2], 33);
}

}  // namespace
}  // namespace calrun::test::cuda
