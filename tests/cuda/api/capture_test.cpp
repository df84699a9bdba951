#include <algorithm>

#include "tests/cuda/api/boxes.h"
#include "tests/cuda/api/graph_fixture.h"

namespace calrun::test::cuda {
namespace {

struct Capture : GraphTest {
  // After a failure, the capture that was left open must not spoil the next test.
  ~Capture() override {
    CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
    cuStreamIsCapturing(stream, &status);
    CUgraph abandoned = nullptr;
    if (status != CU_STREAM_CAPTURE_STATUS_NONE) cuStreamEndCapture(stream, &abandoned);
  }

  void begin(CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_GLOBAL) { ok(cuStreamBeginCapture(stream, mode)); }
  CUgraph end() { return keep(query<CUgraph>(cuStreamEndCapture, stream), cuGraphDestroy); }

  static CUstreamCaptureStatus status_of(CUstream of) { return query<CUstreamCaptureStatus>(cuStreamIsCapturing, of); }

  void order(CUstream earlier, CUstream later) {
    ok(cuEventRecord(event, earlier));
    ok(cuStreamWaitEvent(later, event, 0));
  }

  void expect_invalidated() {
    EXPECT_EQ(status_of(stream), CU_STREAM_CAPTURE_STATUS_INVALIDATED);
    EXPECT_EQ(launch(kernel("nothing"), {}, stream), CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
    CUgraph none = nullptr;
    EXPECT_EQ(cuStreamEndCapture(stream, &none), CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
    EXPECT_EQ(none, nullptr);
    EXPECT_EQ(status_of(stream), CU_STREAM_CAPTURE_STATUS_NONE);
    increment(data, stream);
    EXPECT_EQ(fetch(data, kCount), pattern(kCount, 1));
  }

  CUstream side = make_stream();
  CUevent event = make_event(CU_EVENT_DISABLE_TIMING);
};

TEST_F(Capture, InEachModeRecordsWorkWithoutRunningIt) {
  for (const auto mode :
       {CU_STREAM_CAPTURE_MODE_GLOBAL, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL, CU_STREAM_CAPTURE_MODE_RELAXED}) {
    store(data, pattern(kCount));
    begin(mode);
    EXPECT_EQ(status_of(stream), CU_STREAM_CAPTURE_STATUS_ACTIVE);
    increment(data, stream);
    increment(data, stream);
    CUgraph captured = end();
    EXPECT_EQ(nodes_of(captured).size(), 2);
    EXPECT_EQ(fetch(data, kCount), pattern(kCount));
    CUgraphExec executable = instantiate(captured);
    EXPECT_EQ(run(executable), pattern(kCount, 2));
    EXPECT_EQ(run(executable), pattern(kCount, 4));
  }
}

TEST_F(Capture, LeavesOutWorkThatWasPendingBefore) {
  Gate gate = hold(nullptr);
  fill(data, 10, nullptr);
  begin();
  increment(data, stream);
  CUgraph captured = end();
  EXPECT_EQ(nodes_of(captured).size(), 1);
  gate.open_soon();
  EXPECT_EQ(run(captured), Ints(kCount, 11));
}

TEST_F(Capture, FollowsAForkAndAJoin) {
  const CUdeviceptr second = allocate(kSize);
  begin();
  ok(cuMemsetD32Async(second, 30, kCount, stream));
  order(stream, side);
  EXPECT_EQ(status_of(side), CU_STREAM_CAPTURE_STATUS_ACTIVE);
  increment(second, side);
  fill(data, -1, stream);
  order(side, stream);
  ok(cuMemcpyDtoDAsync(data, second, kSize, stream));
  CUgraph diamond = end();
  EXPECT_EQ(status_of(side), CU_STREAM_CAPTURE_STATUS_NONE);
  EXPECT_EQ(nodes_of(diamond).size(), 4);
  EXPECT_EQ(query<size_t>(cuGraphGetEdges, diamond, nullptr, nullptr, nullptr), 4);
  EXPECT_EQ(run(diamond), Ints(kCount, 31));
}

TEST_F(Capture, CopiesOfEachKindOfHostMemoryUseItAnewAtEachReplay) {
  for (const HostKind kind : kHostKinds) {
    int* in = host_memory(kind, kCount);
    int* out = host_memory(kind, kCount);
    begin();
    ok(cuMemcpyHtoDAsync(data, in, kSize, stream));
    increment(data, stream);
    ok(cuMemcpyDtoHAsync(out, data, kSize, stream));
    CUgraphExec executable = instantiate(end());
    for (const int first : {10, 20}) {
      std::ranges::copy(pattern(kCount, first), in);
      run(executable);
      EXPECT_EQ(ints_at(out), pattern(kCount, first + 1)) << ::testing::PrintToString(kind);
    }
  }
}

TEST_F(Capture, ARectangleLeavesItsGapsAtReplay) {
  for (const HostKind kind : kHostKinds) {
    int* out = host_memory(kind, kCount);
    const CUDA_MEMCPY2D copy = describe_2d(host_side(out, {12}), device_side(data, {40, 0, 4}), {8, 2});
    begin();
    ok(cuMemcpy2DAsync(&copy, stream));
    CUgraph captured = end();
    std::fill_n(out, 6, -1);
    run(captured);
    EXPECT_EQ(Ints(out, out + 6), (Ints{1, 2, -1, 11, 12, -1})) << ::testing::PrintToString(kind);
  }
}

TEST_F(Capture, AHostFunctionRunsAtEachReplayEvenOnceTheGraphIsGone) {
  std::atomic<int> calls = 0;
  begin();
  ok(cuLaunchHostFunc(stream, count_call, &calls));
  auto* captured = query<CUgraph>(cuStreamEndCapture, stream);
  CUgraphExec executable = instantiate(captured);
  ok(cuGraphDestroy(captured));
  EXPECT_EQ(calls, 0);
  for (int round = 0; round < 3; ++round) ok(cuGraphLaunch(executable, stream));
  ok(cuStreamSynchronize(stream));
  EXPECT_EQ(calls, 3);
}

TEST_F(Capture, AllocationsBecomeNodes) {
  begin();
  const CUdeviceptr scratch = get(cuMemAllocAsync, kSize, stream);
  ok(cuMemcpyDtoDAsync(scratch, data, kSize, stream));
  increment(scratch, stream);
  ok(cuMemcpyAsync(data, scratch, kSize, stream));
  ok(cuMemFreeAsync(scratch, stream));
  CUgraph captured = end();
  for (const auto type : {CU_GRAPH_NODE_TYPE_MEM_ALLOC, CU_GRAPH_NODE_TYPE_MEM_FREE})
    EXPECT_EQ(std::ranges::count(nodes_of(captured), type, type_of), 1) << type;
  CUgraphExec executable = instantiate(captured);
  EXPECT_EQ(run(executable), pattern(kCount, 1));
  EXPECT_EQ(run(executable), pattern(kCount, 2));
}

TEST_F(Capture, ItsGraphAndDependenciesCanBeSeenAndExtended) {
  begin();
  fill(data, 10, stream);
  CUstreamCaptureStatus status{};
  cuuint64_t id = 0;
  CUgraph growing = nullptr;
  const CUgraphNode* last = nullptr;
  ASSERT_EQ(query<size_t>(cuStreamGetCaptureInfo, stream, &status, &id, &growing, &last, nullptr), 1);
  EXPECT_EQ(status, CU_STREAM_CAPTURE_STATUS_ACTIVE);
  const Nodes so_far = {*last};
  EXPECT_EQ(nodes_of(growing), so_far);
  CUgraphNode added = add_increment(growing, so_far);
  ok(cuStreamUpdateCaptureDependencies(stream, &added, nullptr, 1, CU_STREAM_SET_CAPTURE_DEPENDENCIES));
  increment(data, stream);
  EXPECT_EQ(end(), growing);
  EXPECT_EQ(query<size_t>(cuGraphNodeGetDependentNodes, added, nullptr, nullptr), 1);
  EXPECT_EQ(run(growing), Ints(kCount, 12));

  cuuint64_t next_id = id;
  begin();
  ok(cuStreamGetCaptureInfo(stream, &status, &next_id, nullptr, nullptr, nullptr, nullptr));
  end();
  EXPECT_NE(next_id, id);
  ok(cuStreamGetCaptureInfo(stream, &status, nullptr, nullptr, nullptr, nullptr, nullptr));
  EXPECT_EQ(status, CU_STREAM_CAPTURE_STATUS_NONE);
}

TEST_F(Capture, CanAddToAnExistingGraph) {
  CUgraphNode first = add_fill(graph, 10);
  ok(cuStreamBeginCaptureToGraph(stream, graph, &first, nullptr, 1, CU_STREAM_CAPTURE_MODE_GLOBAL));
  increment(data, stream);
  EXPECT_EQ(query<CUgraph>(cuStreamEndCapture, stream), graph);
  EXPECT_EQ(query<size_t>(cuGraphGetRootNodes, graph, nullptr), 1);
  EXPECT_EQ(run(graph), Ints(kCount, 11));
}

TEST_F(Capture, AnExternalEventIsRecordedAtReplay) {
  begin();
  ok(cuEventRecordWithFlags(event, stream, CU_EVENT_RECORD_EXTERNAL));
  CUgraph captured = end();
  EXPECT_EQ(type_of(nodes_of(captured).at(0)), CU_GRAPH_NODE_TYPE_EVENT_RECORD);
  CUgraphExec executable = instantiate(captured);
  run(executable);
  Gate gate = hold(stream);
  gate.open_soon();
  ok(cuGraphLaunch(executable, stream));
  ok(cuEventSynchronize(event));
  EXPECT_TRUE(gate.is_open());
}

TEST_F(Capture, SynchronisingTheStreamInvalidatesIt) {
  begin();
  increment(data, stream);
  EXPECT_EQ(cuStreamSynchronize(stream), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
  expect_invalidated();
}

TEST_F(Capture, UsingTheLegacyStreamInvalidatesItButAskingDoesNot) {
  begin();
  CUstreamCaptureStatus status{};
  EXPECT_EQ(cuStreamIsCapturing(nullptr, &status), CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
  EXPECT_EQ(status_of(stream), CU_STREAM_CAPTURE_STATUS_ACTIVE);
  EXPECT_EQ(launch(kernel("nothing"), {}, nullptr), CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
  expect_invalidated();
}

TEST_F(Capture, OfANonBlockingStreamLeavesTheLegacyOneUsable) {
  stream = make_stream(CU_STREAM_NON_BLOCKING);
  begin(CU_STREAM_CAPTURE_MODE_RELAXED);
  increment(data, stream);
  fill(data, 10, nullptr);
  EXPECT_EQ(fetch(data, kCount), Ints(kCount, 10));
  EXPECT_EQ(run(end()), Ints(kCount, 11));
}

TEST_F(Capture, AForkThatIsNotJoinedFailsAtTheEnd) {
  begin();
  order(stream, side);
  increment(data, side);
  CUgraph none = nullptr;
  EXPECT_EQ(cuStreamEndCapture(stream, &none), CUDA_ERROR_STREAM_CAPTURE_UNJOINED);
  EXPECT_EQ(status_of(stream), CU_STREAM_CAPTURE_STATUS_NONE);
}

TEST_F(Capture, BeginsAndEndsOnlyOnceAndNeverOnTheLegacyStream) {
  CUgraph none = nullptr;
  EXPECT_EQ(cuStreamEndCapture(stream, &none), CUDA_ERROR_ILLEGAL_STATE);
  EXPECT_EQ(cuStreamBeginCapture(nullptr, CU_STREAM_CAPTURE_MODE_GLOBAL), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
  begin();
  EXPECT_EQ(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL), CUDA_ERROR_ILLEGAL_STATE);
}

TEST_F(Capture, ARelaxedOneCanBeEndedByAnotherThread) {
  begin(CU_STREAM_CAPTURE_MODE_RELAXED);
  increment(data, stream);
  CUgraph captured = nullptr;
  on_another_thread([&] {
    ok(cuCtxSetCurrent(context));
    increment(data, stream);
    captured = end();
  });
  EXPECT_EQ(run(captured), pattern(kCount, 2));
}

TEST_F(Capture, EachThreadHasItsOwnMode) {
  const auto exchange = [](CUstreamCaptureMode mode) {
    ok(cuThreadExchangeStreamCaptureMode(&mode));
    return mode;
  };
  EXPECT_EQ(exchange(CU_STREAM_CAPTURE_MODE_RELAXED), CU_STREAM_CAPTURE_MODE_GLOBAL);
  on_another_thread([&] {
    ok(cuCtxSetCurrent(context));
    EXPECT_EQ(exchange(CU_STREAM_CAPTURE_MODE_THREAD_LOCAL), CU_STREAM_CAPTURE_MODE_GLOBAL);
  });
  EXPECT_EQ(exchange(CU_STREAM_CAPTURE_MODE_GLOBAL), CU_STREAM_CAPTURE_MODE_RELAXED);
}

}  // namespace
}  // namespace calrun::test::cuda
