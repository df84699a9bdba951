#include "tests/cuda/api/fixture.h"

namespace calrun::test::cuda {
namespace {

struct Events : CudaTest {
  CUevent event = make_event();
  CUstream other = make_stream(CU_STREAM_NON_BLOCKING);
};

TEST_F(Events, OneNeverRecordedIsCompleteAndHoldsNothingBack) {
  EXPECT_EQ(cuEventQuery(event), CUDA_SUCCESS);
  EXPECT_EQ(cuEventSynchronize(event), CUDA_SUCCESS);
  ok(cuStreamWaitEvent(stream, event, 0));
  EXPECT_EQ(cuStreamSynchronize(stream), CUDA_SUCCESS);
}

TEST_F(Events, OfEachKindCompleteWithTheWorkBeforeThemAndIgnoreWhatFollows) {
  for (const unsigned flags : {CU_EVENT_DEFAULT, CU_EVENT_BLOCKING_SYNC, CU_EVENT_DISABLE_TIMING}) {
    CUevent between = make_event(flags);
    Gate before = hold(stream);
    ok(cuEventRecordWithFlags(between, stream, CU_EVENT_RECORD_DEFAULT));
    const Gate after = hold(stream);
    EXPECT_EQ(cuEventQuery(between), CUDA_ERROR_NOT_READY);
    before.open_soon();
    ok(cuEventSynchronize(between));
    EXPECT_TRUE(before.is_open());
    EXPECT_EQ(cuEventQuery(between), CUDA_SUCCESS);
  }
}

TEST_F(Events, AfterASynchronisationTheFirstLookSaysComplete) {
  for (int round = 0; round < 300; ++round) {
    increment(data, stream);
    ok(cuEventRecord(event, stream));
    if (round % 2 == 0) cuEventQuery(event);
    ok(round % 3 == 0 ? cuCtxSynchronize() : cuStreamSynchronize(stream));
    ASSERT_EQ(cuEventQuery(event), CUDA_SUCCESS);
  }
}

TEST_F(Events, OneThatWasCompleteIsNotReadyOnceACallOrAGraphRecordsItAgain) {
  CUgraph graph = keep(get(cuGraphCreate, 0U), cuGraphDestroy);
  get(cuGraphAddEventRecordNode, graph, nullptr, size_t{0}, event);
  CUgraphExec records = keep(get(cuGraphInstantiateWithFlags, graph, 0ULL), cuGraphExecDestroy);
  for (int round = 0; round < 4; ++round) {
    Gate gate = hold(stream);
    ok(round % 2 == 0 ? cuEventRecord(event, stream) : cuGraphLaunch(records, stream));
    EXPECT_EQ(cuEventQuery(event), CUDA_ERROR_NOT_READY);
    gate.open();
    ok(cuStreamSynchronize(stream));
    EXPECT_EQ(std::pair(cuEventQuery(event), cuEventQuery(event)), std::pair(CUDA_SUCCESS, CUDA_SUCCESS));
  }
}

TEST_F(Events, ANewOneHasNeverBeenRecordedWhateverWasDestroyedBefore) {
  const Gate gate = hold(stream);
  for (int round = 0; round < 100; ++round) {
    CUevent fresh = get(cuEventCreate, CU_EVENT_DISABLE_TIMING);
    ASSERT_EQ(cuEventQuery(fresh), CUDA_SUCCESS);
    ok(cuEventRecord(fresh, stream));
    ok(cuEventDestroy(fresh));
  }
}

TEST_F(Events, PassWorkBackAndForthBetweenStreams) {
  for (int round = 0; round < 200; ++round) {
    CUstream turn = round % 2 == 0 ? other : stream;
    ok(cuStreamWaitEvent(turn, event, 0));
    increment(data, turn);
    ok(cuEventRecord(event, turn));
  }
  EXPECT_EQ(fetch(data, kCount), pattern(kCount, 200));
}

TEST_F(Events, RecordingAgainChangesQueriesButNotEarlierWaits) {
  CUstream idle = make_stream(CU_STREAM_NON_BLOCKING);
  Gate gate = hold(stream);
  fill(data, 10, stream);
  ok(cuEventRecord(event, stream));
  ok(cuStreamWaitEvent(other, event, 0));
  increment(data, other);
  ok(cuEventRecord(event, idle));
  EXPECT_TRUE(eventually([&] { return cuEventQuery(event) == CUDA_SUCCESS; }));
  EXPECT_EQ(cuStreamQuery(other), CUDA_ERROR_NOT_READY);
  gate.open();
  ok(cuStreamSynchronize(other));
  EXPECT_EQ(fetch(data, kCount), Ints(kCount, 11));
}

TEST_F(Events, OneDestroyedWhilePendingStillOrdersItsWaiters) {
  CUevent doomed = get(cuEventCreate, 0);
  Gate gate = hold(other);
  fill(data, 10, other);
  ok(cuEventRecord(doomed, other));
  ok(cuStreamWaitEvent(stream, doomed, 0));
  ok(cuEventDestroy(doomed));
  increment(data, stream);
  gate.open_soon();
  EXPECT_EQ(fetch(data, kCount), Ints(kCount, 11));
}

TEST_F(Events, TimeIsGivenOnlyBetweenTwoCompleteTimedOnes) {
  CUevent end = make_event();
  CUevent untimed = make_event(CU_EVENT_DISABLE_TIMING);
  float milliseconds = 0;
  ok(cuEventRecord(event, stream));
  ok(cuEventSynchronize(event));
  EXPECT_EQ(cuEventElapsedTime(&milliseconds, event, end), CUDA_ERROR_INVALID_HANDLE);
  Gate gate = hold(stream);
  ok(cuEventRecord(end, stream));
  ok(cuEventRecord(untimed, stream));
  EXPECT_EQ(cuEventElapsedTime(&milliseconds, event, end), CUDA_ERROR_NOT_READY);
  gate.open_soon();
  ok(cuStreamSynchronize(stream));
  EXPECT_GT(get(cuEventElapsedTime, event, end), 0);
  EXPECT_EQ(cuEventElapsedTime(&milliseconds, event, untimed), CUDA_ERROR_INVALID_HANDLE);
}

TEST_F(Events, CanStandForAWholeContext) {
  Gate gate = hold(other);
  fill(data, 10, other);
  ok(cuCtxRecordEvent(context, event));
  EXPECT_EQ(cuEventQuery(event), CUDA_ERROR_NOT_READY);
  ok(cuCtxWaitEvent(context, event));
  increment(data, stream);
  gate.open_soon();
  EXPECT_EQ(fetch(data, kCount), Ints(kCount, 11));
}

TEST_F(Events, BadFlagsAndMissingHandlesAreRefused) {
  CUevent refused = nullptr;
  EXPECT_EQ(cuEventCreate(&refused, 0x80), CUDA_ERROR_INVALID_VALUE);
  EXPECT_EQ(cuEventCreate(&refused, CU_EVENT_INTERPROCESS), CUDA_ERROR_INVALID_VALUE);
  EXPECT_EQ(cuEventCreate(nullptr, 0), CUDA_ERROR_INVALID_VALUE);
  EXPECT_EQ(cuEventRecord(nullptr, stream), CUDA_ERROR_INVALID_HANDLE);
  EXPECT_EQ(cuEventQuery(nullptr), CUDA_ERROR_INVALID_HANDLE);
}

}  // namespace
}  // namespace calrun::test::cuda
