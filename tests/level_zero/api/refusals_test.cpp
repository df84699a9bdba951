#include <level_zero/zet_api.h>

#include "tests/level_zero/api/fixture.h"

namespace calrun::test::ze {
namespace {

using ForwardedRefusals = ZeTest;

TEST_F(ForwardedRefusals, SysmanDoesNotChangeTheDevice) {
  const auto domains = get_all<zes_freq_handle_t>(zesDeviceEnumFrequencyDomains, device);
  if (domains.empty()) GTEST_SKIP() << "no frequency domains";
  // The present range, so that nothing changes even if the call gets through.
  const auto range = get<zes_freq_range_t>(zesFrequencyGetRange, domains[0]);
  EXPECT_EQ(zesFrequencySetRange(domains[0], &range), ZE_RESULT_ERROR_UNSUPPORTED_FEATURE);
}

TEST_F(ForwardedRefusals, MetricsAreNotForwarded) {
  uint32_t count = 0;
  EXPECT_EQ(zetMetricGroupGet(device, &count, nullptr), ZE_RESULT_ERROR_UNSUPPORTED_FEATURE);
}

}  // namespace
}  // namespace calrun::test::ze
