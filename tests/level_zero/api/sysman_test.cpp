// With ZES_ENABLE_SYSMAN=1, a device's handle is also its sysman handle.

#include "tests/level_zero/api/fixture.h"

namespace calrun::test::ze {
namespace {

using Sysman = ZeTest;

// False if the driver lacks the query, or the user the right to make it.
bool answered(ze_result_t result, const char* file = __builtin_FILE(), int line = __builtin_LINE()) {
  if (result == ZE_RESULT_ERROR_UNSUPPORTED_FEATURE || result == ZE_RESULT_ERROR_INSUFFICIENT_PERMISSIONS) return false;
  ok(result, file, line);
  return true;
}

template <class Handle>
std::vector<Handle> components(ze_result_t (*enumerate)(zes_device_handle_t, uint32_t*, Handle*),
                               zes_device_handle_t device) {
  uint32_t count = 0;
  if (!answered(enumerate(device, &count, nullptr))) return {};
  auto found = get_all<Handle>(enumerate, device);
  EXPECT_EQ(get_all<Handle>(enumerate, device), found);
  return found;
}

TEST_F(Sysman, DescribesTheSameDevicesAsTheCoreApi) {
  for (ze_device_handle_t each : devices_of(driver)) {
    auto properties = blank<zes_device_properties_t>();
    properties.core = blank<ze_device_properties_t>();
    if (!answered(zesDeviceGetProperties(each, &properties))) GTEST_SKIP() << "no sysman";
    EXPECT_EQ(hex(properties.core.uuid.id), hex(properties_of(each).uuid.id));
    EXPECT_EQ(properties.numSubdevices, sub_devices_of(each).size());
    EXPECT_STRNE(properties.vendorName, "");
  }
}

TEST_F(Sysman, AWorkingDeviceNeedsNoReset) {
  auto state = blank<zes_device_state_t>();
  if (!answered(zesDeviceGetState(device, &state))) GTEST_SKIP() << "no device state";
  EXPECT_EQ(state.reset, 0U);
}

TEST_F(Sysman, GivesTheSamePciAddressAsTheCoreApi) {
  for (ze_device_handle_t each : devices_of(driver)) {
    auto pci = blank<zes_pci_properties_t>();
    auto core = blank<ze_pci_ext_properties_t>();
    if (!answered(zesDevicePciGetProperties(each, &pci)) || !answered(zeDevicePciGetPropertiesExt(each, &core)))
      GTEST_SKIP() << "no PCI properties";
    EXPECT_EQ(pci.address.domain, core.address.domain);
    EXPECT_EQ(pci.address.bus, core.address.bus);
    EXPECT_EQ(pci.address.device, core.address.device);
  }
}

TEST_F(Sysman, MemoryModulesHaveNoMoreFreeThanTheirSize) {
  const auto modules = components(zesDeviceEnumMemoryModules, device);
  if (modules.empty()) GTEST_SKIP() << "no memory modules";
  for (zes_mem_handle_t each : modules) {
    EXPECT_LE(get<zes_mem_properties_t>(zesMemoryGetProperties, each).location, ZES_MEM_LOC_DEVICE);
    const auto state = get<zes_mem_state_t>(zesMemoryGetState, each);
    EXPECT_GT(state.size, 0U);
    EXPECT_LE(state.free, state.size);
  }
}

TEST_F(Sysman, FrequencyDomainsHaveRangesAndRisingClocks) {
  const auto domains = components(zesDeviceEnumFrequencyDomains, device);
  if (domains.empty()) GTEST_SKIP() << "no frequency domains";
  for (zes_freq_handle_t each : domains) {
    const auto properties = get<zes_freq_properties_t>(zesFrequencyGetProperties, each);
    EXPECT_LE(properties.min, properties.max);
    zes_freq_range_t range{};
    EXPECT_TRUE(!answered(zesFrequencyGetRange(each, &range)) || range.max <= properties.max);
    auto state = blank<zes_freq_state_t>();
    EXPECT_TRUE(!answered(zesFrequencyGetState(each, &state)) || state.actual <= properties.max);
    uint32_t count = 0;
    if (!answered(zesFrequencyGetAvailableClocks(each, &count, nullptr))) continue;
    const auto clocks = get_all<double>(zesFrequencyGetAvailableClocks, each);
    EXPECT_TRUE(std::is_sorted(clocks.begin(), clocks.end()));
  }
}

TEST_F(Sysman, EnergyCountersNeverFall) {
  const auto domains = components(zesDeviceEnumPowerDomains, device);
  if (domains.empty()) GTEST_SKIP() << "no power domains";
  for (zes_pwr_handle_t each : domains) {
    zes_power_energy_counter_t before{};
    if (!answered(zesPowerGetEnergyCounter(each, &before))) continue;
    linger();
    const auto after = get<zes_power_energy_counter_t>(zesPowerGetEnergyCounter, each);
    EXPECT_GE(after.energy, before.energy);
    EXPECT_GT(after.timestamp, before.timestamp);
  }
}

TEST_F(Sysman, EngineActivityNeverFalls) {
  const auto engines = components(zesDeviceEnumEngineGroups, device);
  if (engines.empty()) GTEST_SKIP() << "no engine groups";
  for (zes_engine_handle_t each : engines) {
    zes_engine_stats_t before{};
    if (!answered(zesEngineGetActivity(each, &before))) continue;
    EXPECT_GE(get<zes_engine_stats_t>(zesEngineGetActivity, each).activeTime, before.activeTime);
  }
}

TEST_F(Sysman, TemperatureSensorsGiveAReading) {
  const auto sensors = components(zesDeviceEnumTemperatureSensors, device);
  if (sensors.empty()) GTEST_SKIP() << "no temperature sensors";
  for (zes_temp_handle_t each : sensors) {
    double degrees = -1000;
    EXPECT_TRUE(!answered(zesTemperatureGetState(each, &degrees)) || degrees > -273);
  }
}

}  // namespace
}  // namespace calrun::test::ze
