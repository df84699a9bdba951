#include "tests/cuda/api/boxes.h"
#include "tests/cuda/api/fixture.h"

namespace calrun::test::cuda {
namespace {

// A second context, on a second device, that holds kCount ints rising from 500. The first context is current.
struct Peers : CudaTest {
  void SetUp() override {
    if (get(cuDeviceGetCount) < 2) GTEST_SKIP() << "needs two devices";
    peer_device = get(cuDeviceGet, 1);
    peer = keep(get(cuCtxCreate, nullptr, 0, peer_device), cuCtxDestroy);
    remote = get(cuMemAlloc, kSize);
    store(remote, pattern(kCount, 500));
    ok(cuCtxPopCurrent(nullptr));
  }

  bool can_access() const { return get(cuDeviceCanAccessPeer, device, peer_device) != 0; }

  CUdevice peer_device = 0;
  CUcontext peer = nullptr;
  CUdeviceptr remote = 0;
};

TEST_F(Peers, MemoryAndStreamsKnowTheirDevice) {
  int ordinal = -1;
  CUcontext owner = nullptr;
  ok(cuPointerGetAttribute(&ordinal, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, remote));
  ok(cuPointerGetAttribute(&owner, CU_POINTER_ATTRIBUTE_CONTEXT, remote));
  EXPECT_EQ(ordinal, 1);
  EXPECT_EQ(owner, peer);
  ok(cuCtxSetCurrent(peer));
  EXPECT_EQ(get(cuCtxGetDevice), peer_device);
  EXPECT_EQ(query<CUdevice>(cuStreamGetDevice, get(cuStreamCreate, 0)), peer_device);
  EXPECT_EQ(query<CUdevice>(cuStreamGetDevice, stream), device);
}

TEST_F(Peers, CopiesNeedNoAccess) {
  ok(cuMemcpyPeer(data, context, remote, peer, kSize));
  increment(data, stream);
  ok(cuMemcpyPeerAsync(remote, peer, data, context, kSize, stream));
  fill(data, 0, stream);
  ok(cuMemcpyAsync(data, remote, kSize, stream));
  EXPECT_EQ(fetch(data, kCount), pattern(kCount, 501));
}

TEST_F(Peers, BoxesAreCopiedBetweenThem) {
  const Placement at = {40, 5, 4, 1};
  const auto pull = describe_peer(device_side(data, {8, 1}), context, device_side(remote, at), peer, {8, 1, 2});
  ok(cuMemcpy3DPeer(&pull));
  EXPECT_EQ(fetch(data, 5), (Ints{511, 512, 561, 562, 4}));
  const auto again = describe_peer(device_side(data, {8, 2}), context, device_side(remote, at), peer, {8, 2, 1});
  ok(cuMemcpy3DPeerAsync(&again, stream));
  EXPECT_EQ(fetch(data, 5), (Ints{511, 512, 521, 522, 4}));
}

TEST_F(Peers, AccessIsEnabledOnceAndLetsKernelsReachAcross) {
  EXPECT_EQ(get(cuDeviceCanAccessPeer, device, device), 0);
  EXPECT_EQ(get(cuDeviceGetP2PAttribute, CU_DEVICE_P2P_ATTRIBUTE_ACCESS_SUPPORTED, device, peer_device) != 0,
            can_access());
  if (!can_access()) GTEST_SKIP() << "needs peer access";
  EXPECT_EQ(cuCtxDisablePeerAccess(peer), CUDA_ERROR_PEER_ACCESS_NOT_ENABLED);
  EXPECT_EQ(cuCtxEnablePeerAccess(peer, 1), CUDA_ERROR_INVALID_VALUE);
  ok(cuCtxEnablePeerAccess(peer, 0));
  EXPECT_EQ(cuCtxEnablePeerAccess(peer, 0), CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED);
  increment(remote, stream);
  EXPECT_EQ(fetch(remote, kCount), pattern(kCount, 501));
  ok(cuCtxDisablePeerAccess(peer));
  EXPECT_EQ(cuCtxDisablePeerAccess(peer), CUDA_ERROR_PEER_ACCESS_NOT_ENABLED);
}

TEST_F(Peers, AStreamWaitsForAnEventOfTheOtherDevice) {
  CUevent passed = make_event();
  ok(cuCtxPushCurrent(peer));
  CUstream theirs = get(cuStreamCreate, 0);
  ok(cuCtxPopCurrent(nullptr));
  Gate gate = hold(stream);
  ok(cuEventRecord(passed, stream));
  ok(cuStreamWaitEvent(theirs, passed, 0));
  EXPECT_EQ(cuEventRecord(passed, theirs), CUDA_ERROR_INVALID_HANDLE);
  gate.open_soon();
  ok(cuStreamSynchronize(theirs));
  EXPECT_TRUE(gate.is_open());
}

TEST_F(Peers, ACaptureTakesInAStreamOfTheOtherDevice) {
  ok(cuCtxPushCurrent(peer));
  CUstream other = get(cuStreamCreate, CU_STREAM_DEFAULT);
  CUevent joined = get(cuEventCreate, 0);
  ok(cuCtxPopCurrent(nullptr));
  CUevent forked = make_event();
  std::atomic<int> calls = 0;
  ok(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
  ok(cuEventRecord(forked, stream));
  ok(cuStreamWaitEvent(other, forked, 0));
  ok(cuMemsetD32Async(remote, 7, kCount, other));
  ok(cuLaunchHostFunc(other, count_call, &calls));
  ok(cuEventRecord(joined, other));
  ok(cuStreamWaitEvent(stream, joined, 0));
  CUgraph graph = keep(query<CUgraph>(cuStreamEndCapture, stream), cuGraphDestroy);
  CUgraphExec executable = keep(get(cuGraphInstantiate, graph, 0), cuGraphExecDestroy);
  for (int replay = 1; replay <= 2; ++replay) {
    ok(cuGraphLaunch(executable, stream));
    ok(cuStreamSynchronize(stream));
    EXPECT_EQ(calls, replay);
  }
  EXPECT_EQ(fetch(remote, kCount), Ints(kCount, 7));
}

TEST_F(Peers, ALibraryHasGlobalsOnEachDevice) {
  CUlibrary library =
      get(cuLibraryLoadData, read_image("basic.fatbin").data(), nullptr, nullptr, 0, nullptr, nullptr, 0);
  CUkernel bump = get(cuLibraryGetKernel, keep(library, cuLibraryUnload), "bump_counter");
  for (const auto& [where, out] : {std::pair(context, data), std::pair(peer, remote)}) {
    ok(cuCtxSetCurrent(where));
    ok(launch(reinterpret_cast<CUfunction>(bump), {}, nullptr, out));
    EXPECT_EQ(fetch(out, 1), Ints{8});
  }
}

}  // namespace
}  // namespace calrun::test::cuda
