#include "protocol/config/settings.h"

#include <gtest/gtest.h>

#include <filesystem>

#include "protocol/apis.h"
#include "protocol/base/error.h"
#include "protocol/config/shims.h"

namespace calrun {
namespace {

Environment with_all_shims(const Environment& environment, const std::string& directory) {
  return with_shims(environment, directory, {&opencl::kDescriptor, &cuda::kDescriptor, &level_zero::kDescriptor});
}

std::string complaint_about(const Environment& environment) {
  try {
    read_settings(environment);
    return "";
  } catch (const Error& error) {
    return error.what();
  }
}

TEST(Settings, BooleansTakeEverySpellingInAnyCaseWithSpacesAround) {
  for (const char* word : {"0", "OFF", " False ", "no\r"})
    EXPECT_FALSE(read_settings({{"CAL_ASYNC_CALLS", word}}).async_calls) << word;
  for (const char* word : {"1", "On", "TRUE", "\tyes"})
    EXPECT_TRUE(read_settings({{"CAL_APPEND_PID", word}}).append_pid) << word;
}

TEST(Settings, UnsetAndEmptyBothMeanTheDefault) {
  EXPECT_TRUE(read_settings({}).async_calls);
  EXPECT_TRUE(read_settings({{"CAL_ASYNC_CALLS", ""}}).async_calls);
  EXPECT_EQ(read_settings({}).verbosity, Verbosity::kWarning);
}

TEST(Settings, ABadValueIsNamedWithWhatIsAccepted) {
  EXPECT_EQ(complaint_about({{"CAL_ASYNC_CALLS", "maybe"}}),
            "CAL_ASYNC_CALLS='maybe' is not valid; it takes 1/0, on/off, true/false or yes/no");
  EXPECT_NE(complaint_about({{"CAL_MAX_VERBOSITY", "loud"}}).find("silent, critical"), std::string::npos);
  EXPECT_NE(complaint_about({{"CAL_OVERRIDE_MALLOC_THRESHOLD_BYTES", "-1"}}).find("a whole number"), std::string::npos);
}

TEST(ShimEnvironment, AddingTheShimTwiceAndRemovingItOnceRestoresTheUsersOwn) {
  const Environment own = {{"LD_PRELOAD", "a.so b.so"},
                           {"LD_LIBRARY_PATH", ":/x"},
                           {"OCL_ICD_VENDORS", "/v"},
                           {"OCL_ICD_FILENAMES", "f.so"}};
  for (const Environment& before : {own, Environment()}) {
    const Environment once = with_all_shims(before, "/opt/lib/calrun");
    EXPECT_EQ(value_of(once, "OCL_ICD_VENDORS"), "/opt/lib/calrun/icd");
    EXPECT_FALSE(once.contains("OCL_ICD_FILENAMES"));
    EXPECT_EQ(with_all_shims(once, "/opt/lib/calrun"), once);
    EXPECT_EQ(without_shims(with_all_shims(once, "/other copy/lib/calrun")), before);
  }
}

TEST(ShimEnvironment, WhatTheUserChangedSinceStays) {
  Environment environment = with_all_shims({{"OCL_ICD_VENDORS", "/old"}}, "/opt/lib/calrun");
  environment["LD_PRELOAD"] = "first.so:" + environment["LD_PRELOAD"];
  environment["OCL_ICD_VENDORS"] = "/new";
  EXPECT_EQ(without_shims(environment), (Environment{{"LD_PRELOAD", "first.so"}, {"OCL_ICD_VENDORS", "/new"}}));
}

TEST(DriverSettings, AreTheDriversVariablesAndNeverTheRanks) {
  const Environment environment = with_all_shims({{"POCL_DEVICES", "basic"},
                                                  {"POCL_CACHE_DIR", "cache"},
                                                  {"OMPI_COMM_WORLD_RANK", "3"},
                                                  {"MINE", "1"},
                                                  {"OCL_ICD_VENDORS", "pocl.icd"}},
                                                 "/opt/lib/calrun");
  EXPECT_EQ(driver_settings(environment, "OTHER, MINE", opencl::kDescriptor),
            (Environment{{"POCL_DEVICES", "basic"},
                         {"POCL_CACHE_DIR", std::filesystem::current_path() / "cache"},
                         {"MINE", "1"},
                         {"OCL_ICD_VENDORS", "pocl.icd"}}));
}

}  // namespace
}  // namespace calrun
