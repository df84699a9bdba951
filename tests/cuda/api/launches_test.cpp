#include <cstddef>
#include <future>
#include <numeric>

#include "tests/cuda/api/fixture.h"
#include "tests/cuda/driver/kernels/arguments.h"

namespace calrun::test::cuda {
namespace {

struct Launches : CudaTest {
  CUlaunchConfig config_of(const Shape& shape) const {
    return {shape.grid[0],  shape.grid[1],      shape.grid[2], shape.block[0], shape.block[1],
            shape.block[2], shape.shared_bytes, stream,        nullptr,        0};
  }

  CUresult report_geometry(const Shape& shape) { return launch(kernel("geometry"), shape, stream, data); }
};
using Occupancy = Launches;

TEST_F(Launches, AddVectors) {
  constexpr int kLength = 10007;
  std::vector<float> values(kLength);
  std::iota(values.begin(), values.end(), 0.0F);
  const CUdeviceptr sums = allocate(kLength * sizeof(float));
  ok(launch(kernel("add"), threads(kLength), stream, upload(values), upload(std::vector(kLength, 0.5F)), sums,
            kLength));
  std::iota(values.begin(), values.end(), 0.5F);
  EXPECT_EQ(fetch<float>(sums, kLength), values);
}

TEST_F(Launches, PassTheirGeometry) {
  ok(report_geometry({{2, 3, 4}, {5, 6, 7}, 128}));
  EXPECT_EQ(fetch(data, 7), (Ints{2, 3, 4, 5, 6, 7, 128}));
}

TEST_F(Launches, PassParametersOfEveryAlignmentOrNone) {
  ok(launch_with(kernel("nothing"), {}, stream, nullptr));
  ok(launch(kernel("mixed"), {}, stream, char{1}, 20.0, short{300}, Triple{4000, 1LL << 40, 5}, data));
  EXPECT_EQ(fetch<long long>(data, 1)[0], (1LL << 40) + 4326);
}

TEST_F(Launches, PassParametersInOneBuffer) {
  struct {
    char c;
    double d;
    short s;
    Triple t;
    CUdeviceptr out;
  } packed = {1, 20.0, 300, {4000, 50000, 6}, data};
  size_t size = sizeof(packed);
  std::array<void*, 5> extra = {CU_LAUNCH_PARAM_BUFFER_POINTER, &packed, CU_LAUNCH_PARAM_BUFFER_SIZE, &size,
                                CU_LAUNCH_PARAM_END};
  ok(launch_with(kernel("mixed"), {}, stream, nullptr, extra.data()));
  EXPECT_EQ(fetch<long long>(data, 1)[0], 54327);
  auto parameters = parameters_of(packed.c, packed.d, packed.s, packed.t, packed.out);
  EXPECT_EQ(launch_with(kernel("mixed"), {}, stream, parameters.data(), extra.data()), CUDA_ERROR_INVALID_VALUE);
}

TEST_F(Launches, PassThirtyTwoThousandBytesOfParameters) {
  Large large{};
  std::vector<unsigned> sums;
  for (int round = 0; round < kCount; ++round) {
    std::iota(std::begin(large.words), std::end(large.words), round);
    sums.push_back(std::accumulate(std::begin(large.words), std::end(large.words), 0U));
    ok(launch(kernel("sum_large"), {}, stream, large, data + round * sizeof(int)));
  }
  EXPECT_EQ(fetch<unsigned>(data, kCount), sums);
}

TEST_F(Launches, TakeTheirArgumentsAtTheCall) {
  CUdeviceptr out = data;
  int value = 70;
  const int one = 1;
  auto parameters = parameters_of(out, value, one);
  Gate gate = hold(stream);
  for (; value < 80; ++value, out += sizeof(int)) ok(launch_with(kernel("fill"), {}, stream, parameters.data()));
  gate.open();
  EXPECT_EQ(fetch(data, 10), pattern(10, 70));
}

TEST_F(Launches, TakeAConfigurationWithAttributes) {
  CUlaunchConfig config = config_of({{4, 1, 2}, {8, 2, 1}, 64});
  ok(cuLaunchKernelEx(&config, kernel("geometry"), parameters_of(data).data(), nullptr));
  EXPECT_EQ(fetch(data, 7), (Ints{4, 1, 2, 8, 2, 1, 64}));

  std::array<CUlaunchAttribute, 3> attributes{};
  attributes[0].id = CU_LAUNCH_ATTRIBUTE_IGNORE;
  attributes[1].id = CU_LAUNCH_ATTRIBUTE_PRIORITY;
  attributes[2].id = CU_LAUNCH_ATTRIBUTE_COOPERATIVE;
  attributes[2].value.cooperative = 1;
  config.attrs = attributes.data();
  config.numAttrs = attributes.size();
  config.gridDimX = 2;
  ok(cuLaunchKernelEx(&config, kernel("geometry"), parameters_of(data).data(), nullptr));
  EXPECT_EQ(fetch(data, 7), (Ints{2, 1, 2, 8, 2, 1, 64}));
}

TEST_F(Launches, RecordAnEventNamedInAnAttribute) {
  CUlaunchAttribute completion{};
  completion.id = CU_LAUNCH_ATTRIBUTE_LAUNCH_COMPLETION_EVENT;
  CUevent started = completion.value.launchCompletionEvent.event = make_event(CU_EVENT_DISABLE_TIMING);
  CUlaunchConfig config = config_of({});
  config.attrs = &completion;
  config.numAttrs = 1;
  Gate gate = hold(stream);
  ok(cuLaunchKernelEx(&config, kernel("nothing"), nullptr, nullptr));
  EXPECT_EQ(cuEventQuery(started), CUDA_ERROR_NOT_READY);
  gate.open();
  EXPECT_EQ(cuEventSynchronize(started), CUDA_SUCCESS);
}

TEST_F(Launches, CooperativeOnesMustFitOnTheDevice) {
  auto parameters = parameters_of(data, kCount);
  const auto cooperate = [&](unsigned blocks) {
    return cuLaunchCooperativeKernel(kernel("increment"), blocks, 1, 1, 64, 1, 1, 0, stream, parameters.data());
  };
  EXPECT_EQ(cooperate(2), CUDA_SUCCESS);
  EXPECT_EQ(cooperate(1000000), CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE);
  EXPECT_EQ(fetch(data, kCount), pattern(kCount, 1));
}

TEST_F(Launches, TakeALibrarysKernelForAFunction) {
  CUlibrary library =
      get(cuLibraryLoadData, read_image("basic.fatbin").data(), nullptr, nullptr, 0, nullptr, nullptr, 0);
  auto* cast = reinterpret_cast<CUfunction>(get(cuLibraryGetKernel, keep(library, cuLibraryUnload), "increment"));
  ok(launch(cast, threads(kCount), stream, data, kCount));
  const CUlaunchConfig config = config_of(threads(kCount));
  ok(cuLaunchKernelEx(&config, cast, parameters_of(data, kCount).data(), nullptr));
  EXPECT_EQ(fetch(data, kCount), pattern(kCount, 2));
}

TEST_F(Launches, AGridThatCutsAKernelsClusterIsRefusedAfterGoodOnes) {
  if (get(cuDeviceGetAttribute, CU_DEVICE_ATTRIBUTE_CLUSTER_LAUNCH, 0) == 0) GTEST_SKIP() << "no clusters";
  CUlibrary library =
      get(cuLibraryLoadData, read_image("basic.fatbin").data(), nullptr, nullptr, 0, nullptr, nullptr, 0);
  CUkernel nothing = get(cuLibraryGetKernel, keep(library, cuLibraryUnload), "nothing");
  const auto launch_of = [&](unsigned blocks) {
    return launch(reinterpret_cast<CUfunction>(nothing), {.grid = {blocks, 1, 1}}, stream);
  };
  ok(cuKernelSetAttribute(CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_WIDTH, 2, nothing, 0));
  ok(cuKernelSetAttribute(CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_HEIGHT, 1, nothing, 0));
  ok(cuKernelSetAttribute(CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_DEPTH, 1, nothing, 0));
  ok(launch_of(4));
  ok(launch_of(6));
  EXPECT_NE(launch_of(5), CUDA_SUCCESS);
  EXPECT_EQ(cuStreamSynchronize(stream), CUDA_SUCCESS);
}

TEST_F(Launches, BadSizesAreRefusedBeforeAndAfterAGoodLaunch) {
  const std::vector<Shape> bad_shapes = {{.grid = {0, 1, 1}},    {.grid = {1, 65536, 1}}, {.grid = {1, 1, 65536}},
                                         {.block = {1, 0, 1}},   {.block = {1025, 1, 1}}, {.block = {1, 1, 65}},
                                         {.block = {32, 32, 2}}, {.shared_bytes = kMiB}};
  for (int round = 0; round < 2; ++round) {
    for (size_t index = 0; index < bad_shapes.size(); ++index)
      EXPECT_EQ(report_geometry(bad_shapes[index]), CUDA_ERROR_INVALID_VALUE) << round << " " << index;
    ok(report_geometry({}));
  }
  EXPECT_EQ(fetch(data, 7), (Ints{1, 1, 1, 1, 1, 1, 0}));
}

TEST_F(Launches, AMissingFunctionOrMissingParametersAreRefused) {
  EXPECT_EQ(launch_with(nullptr, {}, stream, nullptr), CUDA_ERROR_INVALID_HANDLE);
  EXPECT_EQ(launch_with(kernel("fill"), {}, stream, nullptr), CUDA_ERROR_INVALID_VALUE);
  EXPECT_EQ(cuStreamSynchronize(stream), CUDA_SUCCESS);
}

TEST_F(Launches, MuchSharedMemoryIsAllowedOnlyWhileTheFunctionAsksForIt) {
  const Shape large = {.shared_bytes = 60000};
  EXPECT_EQ(report_geometry(large), CUDA_ERROR_INVALID_VALUE);
  ok(cuFuncSetAttribute(kernel("geometry"), CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, 60000));
  ok(report_geometry(large));
  EXPECT_EQ(fetch(data, 7)[6], 60000);
  ok(cuFuncSetAttribute(kernel("geometry"), CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, 1000));
  EXPECT_EQ(report_geometry(large), CUDA_ERROR_INVALID_VALUE);
}

TEST_F(Launches, ThousandsRunEachOnce) {
  for (int round = 0; round < 5000; ++round) increment(data, stream);
  EXPECT_EQ(fetch(data, kCount), pattern(kCount, 5000));
}

TEST_F(Launches, ThreadsCanLaunchIntoTheirOwnStreamsAndASharedOneAtOnce) {
  const auto work = [&](CUstream own, CUdeviceptr ints) {
    ok(cuCtxSetCurrent(context));
    for (int round = 0; round < 200; ++round) {
      increment(ints, own);
      increment(data, stream);
    }
    return fetch(ints, kCount);
  };
  std::array<std::future<Ints>, 4> results;
  for (auto& result : results) result = std::async(std::launch::async, work, make_stream(), upload(pattern(kCount)));
  for (auto& result : results) EXPECT_EQ(result.get(), pattern(kCount, 200));
  EXPECT_EQ(fetch(data, kCount), pattern(kCount, 800));
}

TEST_F(Occupancy, FallsAsBlocksNeedMore) {
  CUfunction add = kernel("add");
  const int blocks = get(cuOccupancyMaxActiveBlocksPerMultiprocessor, add, 64, 0);
  EXPECT_GT(blocks, 0);
  EXPECT_LE(blocks * 64, attribute(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR));
  EXPECT_EQ(get(cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags, add, 64, 0, CU_OCCUPANCY_DEFAULT), blocks);
  EXPECT_LT(get(cuOccupancyMaxActiveBlocksPerMultiprocessor, add, 1024, 0), blocks);
  EXPECT_LT(get(cuOccupancyMaxActiveBlocksPerMultiprocessor, add, 64, 40000), blocks);
  const size_t available = get(cuOccupancyAvailableDynamicSMemPerBlock, add, 8, 64);
  EXPECT_GT(available, 0);
  EXPECT_LE(available * 8, attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR));
}

TEST_F(Occupancy, ASuggestedBlockSizeKeepsToTheLimitAndFillsTheDevice) {
  int block = 0;
  const int grid = get(cuOccupancyMaxPotentialBlockSize, &block, kernel("add"), nullptr, 0, 256);
  ASSERT_GT(block, 0);
  EXPECT_LE(block, 256);
  EXPECT_EQ(grid, get(cuOccupancyMaxActiveBlocksPerMultiprocessor, kernel("add"), block, 0) *
                      attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT));
}

TEST_F(Occupancy, ASuggestedBlockSizeHeedsTheSharedSizeCallback) {
  const CUoccupancyB2DSize too_much_above_128 = [](int size) { return size > 128 ? kMiB : size_t{64}; };
  int block = 0;
  EXPECT_GT(get(cuOccupancyMaxPotentialBlockSize, &block, kernel("add"), too_much_above_128, 0, 0), 0);
  EXPECT_GT(block, 0);
  EXPECT_LE(block, 128);
  int same = 0;
  get(cuOccupancyMaxPotentialBlockSizeWithFlags, &same, kernel("add"), too_much_above_128, 0, 0, CU_OCCUPANCY_DEFAULT);
  EXPECT_EQ(same, block);
}

}  // namespace
}  // namespace calrun::test::cuda
