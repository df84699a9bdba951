#include "tests/cuda/api/fixture.h"

namespace calrun::test::cuda {
namespace {

using Contexts = CudaTest;

struct PrimaryContexts : ::testing::Test {
  ~PrimaryContexts() override { cuCtxSetCurrent(nullptr); }

  bool is_active() const {
    unsigned flags = 0;
    return query<int>(cuDevicePrimaryCtxGetState, device, &flags) != 0;
  }

  static int bump_in_new_module() {
    const DeviceBuffer out(sizeof(int));
    ok(launch(get(cuModuleGetFunction, load_module("basic.fatbin"), "bump_counter"), {}, nullptr, out.address()));
    return fetch(out.address(), 1)[0];
  }

  CUdevice device = first_device();
};

TEST_F(PrimaryContexts, AreActiveFromTheFirstRetainToTheLastRelease) {
  EXPECT_FALSE(is_active());
  CUcontext primary = get(cuDevicePrimaryCtxRetain, device);
  EXPECT_EQ(get(cuDevicePrimaryCtxRetain, device), primary);
  EXPECT_EQ(get(cuCtxGetCurrent), nullptr);
  ok(cuDevicePrimaryCtxRelease(device));
  EXPECT_TRUE(is_active());
  ok(cuDevicePrimaryCtxRelease(device));
  EXPECT_FALSE(is_active());
  EXPECT_EQ(cuDevicePrimaryCtxRelease(device), CUDA_ERROR_INVALID_CONTEXT);
}

TEST_F(PrimaryContexts, TakeTheFlagsSetBeforehand) {
  ok(cuDevicePrimaryCtxSetFlags(device, CU_CTX_SCHED_BLOCKING_SYNC));
  ok(cuCtxSetCurrent(get(cuDevicePrimaryCtxRetain, device)));
  unsigned flags = 0;
  EXPECT_EQ(query<int>(cuDevicePrimaryCtxGetState, device, &flags), 1);
  EXPECT_EQ(flags & CU_CTX_SCHED_MASK, CU_CTX_SCHED_BLOCKING_SYNC);
  EXPECT_EQ(get(cuCtxGetFlags) & CU_CTX_SCHED_MASK, CU_CTX_SCHED_BLOCKING_SYNC);
  ok(cuDevicePrimaryCtxSetFlags(device, 0));
  ok(cuDevicePrimaryCtxRelease(device));
}

TEST_F(PrimaryContexts, AResetFreesEverythingAndTheNextRetainStartsAfresh) {
  ok(cuCtxSetCurrent(get(cuDevicePrimaryCtxRetain, device)));
  EXPECT_EQ(bump_in_new_module(), 8);
  const CUdeviceptr lost = get(cuMemAlloc, kSize);
  ok(cuDevicePrimaryCtxReset(device));
  EXPECT_FALSE(is_active());
  EXPECT_EQ(cuDevicePrimaryCtxRelease(device), CUDA_SUCCESS);

  ok(cuCtxSetCurrent(get(cuDevicePrimaryCtxRetain, device)));
  unsigned type = 0;
  EXPECT_EQ(cuPointerGetAttribute(&type, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, lost), CUDA_ERROR_INVALID_VALUE);
  EXPECT_EQ(bump_in_new_module(), 8);
  ok(cuDevicePrimaryCtxRelease(device));
}

TEST_F(Contexts, ResettingThePrimaryOneLeavesOthersAlone) {
  EXPECT_NE(get(cuDevicePrimaryCtxRetain, device), context);
  ok(cuDevicePrimaryCtxReset(device));
  ok(cuDevicePrimaryCtxRelease(device));
  increment(data, stream);
  EXPECT_EQ(fetch(data, kCount), pattern(kCount, 1));
}

TEST_F(Contexts, CreatingPushesAndDestroyingPops) {
  CUcontext second = get(cuCtxCreate, nullptr, 0, device);
  EXPECT_EQ(get(cuCtxGetCurrent), second);
  EXPECT_NE(query<unsigned long long>(cuCtxGetId, second), query<unsigned long long>(cuCtxGetId, context));
  const CUdeviceptr lost = get(cuMemAlloc, kSize);
  ok(cuCtxDestroy(second));
  EXPECT_EQ(get(cuCtxGetCurrent), context);
  unsigned type = 0;
  EXPECT_EQ(cuPointerGetAttribute(&type, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, lost), CUDA_ERROR_INVALID_VALUE);
  increment(data, stream);
  EXPECT_EQ(fetch(data, kCount), pattern(kCount, 1));
}

TEST_F(Contexts, SettingReplacesTheTopOfTheStackAndNullPopsIt) {
  CUcontext second = keep(get(cuCtxCreate, nullptr, 0, device), cuCtxDestroy);
  ok(cuCtxPushCurrent(context));
  ok(cuCtxSetCurrent(second));
  EXPECT_EQ(get(cuCtxPopCurrent), second);
  EXPECT_EQ(get(cuCtxGetCurrent), second);
  ok(cuCtxSetCurrent(nullptr));
  EXPECT_EQ(get(cuCtxPopCurrent), context);
  EXPECT_EQ(get(cuCtxGetCurrent), nullptr);
  CUcontext popped = nullptr;
  EXPECT_EQ(cuCtxPopCurrent(&popped), CUDA_ERROR_INVALID_CONTEXT);
}

TEST_F(Contexts, EachThreadHasItsOwnStack) {
  on_another_thread([&] {
    EXPECT_EQ(get(cuCtxGetCurrent), nullptr);
    ok(cuCtxPushCurrent(context));
    increment(data, stream);
    EXPECT_EQ(get(cuCtxPopCurrent), context);
  });
  EXPECT_EQ(get(cuCtxGetCurrent), context);
  EXPECT_EQ(fetch(data, kCount), pattern(kCount, 1));
}

TEST_F(Contexts, CallsThatNeedOneFailWithout) {
  ok(cuCtxSetCurrent(nullptr));
  CUdevice which = 0;
  CUdeviceptr address = 0;
  CUstream new_stream = nullptr;
  CUevent event = nullptr;
  CUmodule loaded = nullptr;
  EXPECT_EQ(cuCtxGetDevice(&which), CUDA_ERROR_INVALID_CONTEXT);
  EXPECT_EQ(cuCtxSynchronize(), CUDA_ERROR_INVALID_CONTEXT);
  EXPECT_EQ(cuMemAlloc(&address, kSize), CUDA_ERROR_INVALID_CONTEXT);
  EXPECT_EQ(cuStreamCreate(&new_stream, 0), CUDA_ERROR_INVALID_CONTEXT);
  EXPECT_EQ(cuStreamSynchronize(nullptr), CUDA_ERROR_INVALID_CONTEXT);
  EXPECT_EQ(cuEventCreate(&event, 0), CUDA_ERROR_INVALID_CONTEXT);
  EXPECT_EQ(cuModuleLoadData(&loaded, read_image("basic.fatbin").data()), CUDA_ERROR_INVALID_CONTEXT);
}

TEST_F(Contexts, OneDestroyedByAnotherThreadStaysCurrentAndSaysSo) {
  on_another_thread([&] {
    CUcontext doomed = get(cuCtxCreate, nullptr, 0, device);
    on_another_thread([&] { ok(cuCtxDestroy(doomed)); });
    CUdeviceptr address = 0;
    EXPECT_EQ(cuMemAlloc(&address, kSize), CUDA_ERROR_CONTEXT_IS_DESTROYED);
    EXPECT_EQ(cuCtxSynchronize(), CUDA_ERROR_CONTEXT_IS_DESTROYED);
  });
}

TEST_F(Contexts, KnowTheirDeviceFlagsAndVersion) {
  EXPECT_EQ(get(cuCtxGetDevice), device);
  EXPECT_EQ(get(cuCtxGetDevice_v2, context), device);
  EXPECT_GE(query<unsigned>(cuCtxGetApiVersion, context), 3020);
  ok(cuCtxSetFlags(CU_CTX_SCHED_YIELD));
  CUcontext second = get(cuCtxCreate, nullptr, CU_CTX_SCHED_BLOCKING_SYNC, device);
  EXPECT_EQ(get(cuCtxGetFlags) & CU_CTX_SCHED_MASK, CU_CTX_SCHED_BLOCKING_SYNC);
  ok(cuCtxDestroy(second));
  EXPECT_EQ(get(cuCtxGetFlags) & CU_CTX_SCHED_MASK, CU_CTX_SCHED_YIELD);
}

TEST_F(Contexts, KeepTheLimitsAndCacheSettingGiven) {
  for (const CUlimit limit : {CU_LIMIT_STACK_SIZE, CU_LIMIT_PRINTF_FIFO_SIZE, CU_LIMIT_MALLOC_HEAP_SIZE}) {
    const size_t raised = 2 * get(cuCtxGetLimit, limit);
    EXPECT_GT(raised, 0) << limit;
    ok(cuCtxSetLimit(limit, raised));
    EXPECT_GE(get(cuCtxGetLimit, limit), raised) << limit;
  }
  ok(cuCtxSetCacheConfig(CU_FUNC_CACHE_PREFER_SHARED));
  EXPECT_EQ(get(cuCtxGetCacheConfig), CU_FUNC_CACHE_PREFER_SHARED);
}

TEST_F(Contexts, SynchronisingWaitsForNonBlockingStreamsToo) {
  CUstream apart = make_stream(CU_STREAM_NON_BLOCKING);
  int* out = pinned(kCount);
  for (const int by_handle : {0, 1}) {
    Gate gate = hold(apart);
    fill(address_of(out), 5 + by_handle, apart);
    gate.open_soon();
    ok(by_handle != 0 ? cuCtxSynchronize_v2(context) : cuCtxSynchronize());
    EXPECT_EQ(ints_at(out), Ints(kCount, 5 + by_handle));
  }
}

#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
// As PyCUDA uses them.
TEST_F(Contexts, ADetachEndsAContextThatNobodyElseHasAttached) {
  CUcontext made = get(cuCtxCreate, nullptr, 0, device);
  CUfunction nothing = get(cuModuleGetFunction, load_module("basic.fatbin"), "nothing");
  EXPECT_EQ(get(cuCtxAttach, 0), made);
  EXPECT_EQ(cuCtxDetach(made), CUDA_SUCCESS);
  EXPECT_EQ(cuFuncSetBlockShape(nothing, 32, 1, 1), CUDA_SUCCESS);
  EXPECT_EQ(launch(nothing, threads(32), nullptr), CUDA_SUCCESS);
  EXPECT_EQ(cuCtxSynchronize(), CUDA_SUCCESS);
  EXPECT_EQ(cuCtxDetach(made), CUDA_SUCCESS);
  EXPECT_EQ(get(cuCtxGetCurrent), context);
}
#pragma GCC diagnostic pop

}  // namespace
}  // namespace calrun::test::cuda
