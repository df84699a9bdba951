#include <set>

#include "tests/level_zero/api/fixture.h"

namespace calrun::test::ze {
namespace {

using Drivers = ZeTest;
using DeviceQueries = ZeTest;

// An array that is longer than needed has its count corrected, and a shorter one is not overrun.
template <class Item, class Call, class... Arguments>
void expect_counts_respected(Call* call, const Arguments&... arguments) {
  const auto total = static_cast<uint32_t>(get_all<Item>(call, arguments...).size());
  for (const uint32_t asked : {1U, total + 3}) {
    std::vector<Item> items(total + 4, blank<Item>());
    const uint32_t filled = std::min(asked, total);
    const auto bytes_of = [&](uint32_t index) {
      return hex({reinterpret_cast<uint8_t*>(&items[index]), sizeof(Item)});
    };
    const std::string first = bytes_of(0);
    const std::string beyond = bytes_of(filled);
    uint32_t count = asked;
    ok(call(arguments..., &count, items.data()));
    EXPECT_TRUE(asked < total || count == total) << count;
    EXPECT_EQ(bytes_of(0) != first, filled > 0);
    EXPECT_EQ(bytes_of(filled), beyond);
  }
}

TEST_F(Drivers, InitialisingAgainChangesNoHandle) {
  const auto drivers = get_all<ze_driver_handle_t>(zeDriverGet);
  const Devices devices = all_devices();
  ok(zeInit(0));
  EXPECT_EQ(get_all<ze_driver_handle_t>(zeDriverGet), drivers);
  EXPECT_EQ(all_devices(), devices);
}

TEST_F(Drivers, HaveAVersionAndProperties) {
  EXPECT_EQ(ZE_MAJOR_VERSION(get<ze_api_version_t>(zeDriverGetApiVersion, driver)), 1);
  const auto properties = get<ze_driver_properties_t>(zeDriverGetProperties, driver);
  EXPECT_EQ(properties.stype, ZE_STRUCTURE_TYPE_DRIVER_PROPERTIES);
  EXPECT_NE(properties.driverVersion, 0U);
  EXPECT_EQ(hex(get<ze_driver_properties_t>(zeDriverGetProperties, driver).uuid.id), hex(properties.uuid.id));
}

TEST_F(Drivers, NameTheirExtensionsAndKnowNoOtherFunctions) {
  for (const auto& extension : get_all<ze_driver_extension_properties_t>(zeDriverGetExtensionProperties, driver)) {
    EXPECT_STRNE(extension.name, "");
    EXPECT_NE(extension.version, 0U) << extension.name;
  }
  void* function = nullptr;
  EXPECT_NE(zeDriverGetExtensionFunctionAddress(driver, "zexNoSuchFunction", &function), ZE_RESULT_SUCCESS);
}

TEST_F(Drivers, RespectTheCountsOfTheirArrays) {
  expect_counts_respected<ze_driver_extension_properties_t>(zeDriverGetExtensionProperties, driver);
  expect_counts_respected<ze_device_handle_t>(zeDeviceGet, driver);
}

TEST_F(DeviceQueries, RespectTheCountsOfTheirArrays) {
  expect_counts_respected<ze_device_handle_t>(zeDeviceGetSubDevices, device);
  expect_counts_respected<ze_command_queue_group_properties_t>(zeDeviceGetCommandQueueGroupProperties, device);
  expect_counts_respected<ze_device_memory_properties_t>(zeDeviceGetMemoryProperties, device);
  expect_counts_respected<ze_device_cache_properties_t>(zeDeviceGetCacheProperties, device);
}

TEST_F(DeviceQueries, EachDeviceIsReadyAndHasAUuidOfItsOwn) {
  std::set<std::string> uuids;
  for (ze_device_handle_t each : all_devices()) {
    const auto properties = properties_of(each);
    const ze_result_t status = zeDeviceGetStatus(each);
    EXPECT_TRUE(status == ZE_RESULT_SUCCESS || status == ZE_RESULT_ERROR_UNSUPPORTED_FEATURE) << name_of(status);
    EXPECT_STRNE(properties.name, "");
    EXPECT_GT(properties.maxMemAllocSize, 0U);
    EXPECT_TRUE(uuids.insert(hex(properties.uuid.id)).second);
  }
}

TEST_F(DeviceQueries, SubDevicesSayThatTheyAreAndDifferInTheirIds) {
  if (sub_devices_of(device).empty()) GTEST_SKIP() << "no sub-devices";
  std::set<uint32_t> ids;
  for (ze_device_handle_t tile : sub_devices_of(device)) {
    const auto properties = properties_of(tile);
    EXPECT_TRUE(properties.flags & ZE_DEVICE_PROPERTY_FLAG_SUBDEVICE);
    EXPECT_EQ(properties.vendorId, properties_of(device).vendorId);
    EXPECT_TRUE(ids.insert(properties.subdeviceId).second);
  }
}

TEST_F(DeviceQueries, ComputeAndModuleLimitsAllowTheTestKernels) {
  for (ze_device_handle_t each : all_devices()) {
    const auto compute = get<ze_device_compute_properties_t>(zeDeviceGetComputeProperties, each);
    EXPECT_GE(compute.maxGroupSizeX, kGroupSize);
    EXPECT_GE(compute.maxTotalGroupSize, compute.maxGroupSizeX);
    EXPECT_GT(compute.maxSharedLocalMemory, 0U);
    EXPECT_LE(compute.numSubGroupSizes, uint32_t{ZE_SUBGROUPSIZE_COUNT});
    const auto modules = get<ze_device_module_properties_t>(zeDeviceGetModuleProperties, each);
    EXPECT_EQ(ZE_MAJOR_VERSION(modules.spirvVersionSupported), 1U);
    EXPECT_GT(modules.maxArgumentsSize, 0U);
  }
}

TEST_F(DeviceQueries, EachDeviceHasEnginesAndMemoryThatItCanWrite) {
  for (ze_device_handle_t each : all_devices()) {
    EXPECT_TRUE(find_group(each, ZE_COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COMPUTE));
    for (const auto& group : queue_groups_of(each)) EXPECT_GT(group.numQueues, 0U);
    EXPECT_GT(get_all<ze_device_memory_properties_t>(zeDeviceGetMemoryProperties, each).at(0).totalSize, 0U);
    const auto access = get<ze_device_memory_access_properties_t>(zeDeviceGetMemoryAccessProperties, each);
    EXPECT_TRUE(access.hostAllocCapabilities & access.deviceAllocCapabilities & ZE_MEMORY_ACCESS_CAP_FLAG_RW);
  }
}

TEST_F(DeviceQueries, AnswersReplaceWhatTheStructureHeld) {
  auto images = blank<ze_device_image_properties_t>();
  images.maxImageDims2D = UINT32_MAX;
  ok(zeDeviceGetImageProperties(device, &images));
  EXPECT_NE(images.maxImageDims2D, UINT32_MAX);
  auto external = blank<ze_device_external_memory_properties_t>();
  external.memoryAllocationExportTypes = UINT32_MAX;
  ok(zeDeviceGetExternalMemoryProperties(device, &external));
  EXPECT_NE(external.memoryAllocationExportTypes, UINT32_MAX);
}

TEST_F(DeviceQueries, PeerAccessAgreesWithTheP2PProperties) {
  for (ze_device_handle_t from : all_devices()) {
    for (ze_device_handle_t to : all_devices()) {
      const auto link = get<ze_device_p2p_properties_t>(zeDeviceGetP2PProperties, from, to);
      EXPECT_EQ(get<ze_bool_t>(zeDeviceCanAccessPeer, from, to) != 0,
                (link.flags & ZE_DEVICE_P2P_PROPERTY_FLAG_ACCESS) != 0);
    }
  }
}

TEST_F(DeviceQueries, ATileHasThePciAddressOfItsCard) {
  auto card = blank<ze_pci_ext_properties_t>();
  if (zeDevicePciGetPropertiesExt(device, &card) != ZE_RESULT_SUCCESS) GTEST_SKIP() << "no PCI properties";
  EXPECT_LT(card.address.bus, 256U);
  for (ze_device_handle_t tile : sub_devices_of(device)) {
    EXPECT_EQ(get<ze_pci_ext_properties_t>(zeDevicePciGetPropertiesExt, tile).address.bus, card.address.bus);
  }
}

TEST_F(DeviceQueries, AChainIsFilledAndKeepsItsLinks) {
  if (!has_extension(driver, ZE_EU_COUNT_EXT_NAME)) GTEST_SKIP() << "no " ZE_EU_COUNT_EXT_NAME;
  auto units = blank<ze_eu_count_ext_t>();
  auto properties = blank<ze_device_properties_t>();
  properties.pNext = &units;
  ok(zeDeviceGetProperties(device, &properties));
  EXPECT_EQ(properties.pNext, &units);
  EXPECT_EQ(units.stype, ZE_STRUCTURE_TYPE_EU_COUNT_EXT);
  EXPECT_EQ(units.pNext, nullptr);
  EXPECT_GT(units.numTotalEUs, 0U);
}

TEST_F(DeviceQueries, EachItemOfAnArrayKeepsItsOwnChain) {
  auto memories = get_all<ze_device_memory_properties_t>(zeDeviceGetMemoryProperties, device);
  std::vector links(memories.size(), blank<ze_device_memory_ext_properties_t>());
  for (size_t index = 0; index < links.size(); ++index) {
    memories[index].pNext = &links[index];
    links[index].physicalSize = UINT64_MAX;
  }
  auto count = static_cast<uint32_t>(memories.size());
  ok(zeDeviceGetMemoryProperties(device, &count, memories.data()));
  const bool known = has_extension(driver, ZE_DEVICE_MEMORY_PROPERTIES_EXT_NAME);
  for (size_t index = 0; index < links.size(); ++index) {
    EXPECT_EQ(memories[index].pNext, &links[index]);
    EXPECT_TRUE(!known || links[index].physicalSize != UINT64_MAX);
  }
}

// A driver may skip the link or refuse the call.
TEST_F(DeviceQueries, AnUnknownLinkIsLeftAlone) {
  struct {
    ze_base_properties_t header = unknown_link();
    uint64_t body = 42;
  } link;
  auto properties = blank<ze_device_properties_t>();
  properties.pNext = &link;
  if (zeDeviceGetProperties(device, &properties) == ZE_RESULT_SUCCESS) {
    EXPECT_STREQ(properties.name, properties_of(device).name);
  }
  EXPECT_EQ(properties.pNext, &link);
  EXPECT_EQ(link.header.stype, unknown_link().stype);
  EXPECT_EQ(link.body, 42U);
}

TEST_F(DeviceQueries, TheStructureTypeChoosesTheUnitOfTheTimerResolution) {
  if (get<ze_api_version_t>(zeDriverGetApiVersion, driver) < ZE_API_VERSION_1_2) GTEST_SKIP() << "older than 1.2";
  auto newer = blank<ze_device_properties_t>();
  newer.stype = ZE_STRUCTURE_TYPE_DEVICE_PROPERTIES_1_2;
  ok(zeDeviceGetProperties(device, &newer));
  EXPECT_EQ(newer.stype, ZE_STRUCTURE_TYPE_DEVICE_PROPERTIES_1_2);
  EXPECT_NEAR(1e9 / newer.timerResolution, properties_of(device).timerResolution, 1);
}

}  // namespace
}  // namespace calrun::test::ze
