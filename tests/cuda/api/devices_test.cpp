#include <set>

#include "tests/cuda/api/fixture.h"

namespace calrun::test::cuda {
namespace {

struct Devices : ::testing::Test {
  int attribute(CUdevice_attribute which) const { return get(cuDeviceGetAttribute, which, device); }

  CUdevice device = first_device();
  int count = get(cuDeviceGetCount);
};

TEST_F(Devices, TheDriverCanBeInitialisedAgainAndKnowsItsVersion) {
  EXPECT_EQ(cuInit(0), CUDA_SUCCESS);
  EXPECT_GE(get(cuDriverGetVersion), 13000);
  EXPECT_EQ(cuDriverGetVersion(nullptr), CUDA_ERROR_INVALID_VALUE);
}

TEST_F(Devices, EachHasItsOwnUuidAndBusId) {
  std::set<std::string> uuids;
  for (int ordinal = 0; ordinal < count; ++ordinal) {
    const CUdevice each = get(cuDeviceGet, ordinal);
    const CUuuid uuid = get(cuDeviceGetUuid, each);
    uuids.emplace(uuid.bytes, sizeof(uuid.bytes));
    std::array<char, 32> bus_id{};
    ok(cuDeviceGetPCIBusId(bus_id.data(), bus_id.size(), each));
    EXPECT_EQ(get(cuDeviceGetByPCIBusId, bus_id.data()), each);
  }
  EXPECT_EQ(uuids.size(), count);
}

TEST_F(Devices, ANameStaysWithinItsBuffer) {
  std::array<char, 256> name{};
  ok(cuDeviceGetName(name.data(), name.size(), device));
  std::string cut(8, '#');
  ok(cuDeviceGetName(cut.data(), 4, device));
  EXPECT_EQ(cut.substr(0, 3), std::string(name.data()).substr(0, 3));
  EXPECT_EQ(cut.substr(4), "####");
}

TEST_F(Devices, DescribeThemselvesWithoutAContext) {
  EXPECT_EQ(attribute(CU_DEVICE_ATTRIBUTE_WARP_SIZE), 32);
  EXPECT_EQ(attribute(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK), 1024);
  EXPECT_EQ(attribute(CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y), 65535);
  EXPECT_EQ(attribute(CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING), 1);
  EXPECT_GT(attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT), 0);
  EXPECT_GE(attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR), 7);
  EXPECT_GT(get(cuDeviceTotalMem, device), 256 * kMiB);
}

TEST_F(Devices, BadOrdinalsAndMissingOutputsAreRefused) {
  int value = 0;
  size_t size = 0;
  CUcontext context = nullptr;
  EXPECT_EQ(cuDeviceGet(&value, count), CUDA_ERROR_INVALID_DEVICE);
  EXPECT_EQ(cuDeviceGet(&value, -1), CUDA_ERROR_INVALID_DEVICE);
  EXPECT_EQ(cuDeviceTotalMem(&size, count), CUDA_ERROR_INVALID_DEVICE);
  EXPECT_EQ(cuDeviceGetAttribute(&value, CU_DEVICE_ATTRIBUTE_WARP_SIZE, count), CUDA_ERROR_INVALID_DEVICE);
  EXPECT_EQ(cuDevicePrimaryCtxRetain(&context, count), CUDA_ERROR_INVALID_DEVICE);
  EXPECT_EQ(cuCtxCreate(&context, nullptr, 0, count), CUDA_ERROR_INVALID_DEVICE);
  EXPECT_EQ(cuDeviceGetAttribute(&value, CUdevice_attribute{}, device), CUDA_ERROR_INVALID_VALUE);
  EXPECT_EQ(cuDeviceGetAttribute(nullptr, CU_DEVICE_ATTRIBUTE_WARP_SIZE, device), CUDA_ERROR_INVALID_VALUE);
  EXPECT_EQ(cuDeviceGet(nullptr, 0), CUDA_ERROR_INVALID_VALUE);
  EXPECT_EQ(cuDeviceGetCount(nullptr), CUDA_ERROR_INVALID_VALUE);
}

}  // namespace
}  // namespace calrun::test::cuda
