#include "protocol/settings.h"

#include <algorithm>
#include <array>
#include <numeric>

#include "protocol/error.h"
#include "protocol/log.h"

namespace calrun {
namespace {

using enum SettingType;

constexpr std::array<std::string_view, 8> kVerbosityNames = {"silent", "critical", "error", "warning",
                                                             "info",   "debug",    "bloat", "performance"};

constexpr std::string_view kNoMallocHook = "No effect: calrun never replaces malloc";

constexpr auto kTable = std::to_array<Setting>({
    {kSocketVariable, kText, "", "all", "The service's socket, for service, clients and control flags alike",
     &Settings::socket_path},
    {"CAL_ENABLE_OCL_IN_CALRUN", kBoolean, "1", "launcher", "0 leaves OpenCL alone", &Settings::enable_opencl},
    {"CAL_ENABLE_CUDA_IN_CALRUN", kBoolean, "1", "launcher", "0 leaves CUDA alone", &Settings::enable_cuda},
    {"CAL_CUDA_DRIVER", kText, "", "client", "The path of the CUDA driver, where it is not the system's",
     &Settings::cuda_driver},
    {"CAL_ENABLE_L0_IN_CALRUN", kBoolean, "1", "launcher", "0 leaves Level Zero alone", &Settings::enable_level_zero},
    {"CAL_REDIRECT_L0", kBoolean, "0", "launcher", "1 sends Level Zero straight to the vendor's driver",
     &Settings::redirect_level_zero},
    {"CAL_L0_DRIVER", kText, "", "client", "The path of the Level Zero driver, where it is not the system's",
     &Settings::level_zero_driver},
    {"CAL_USE_COMPUTE_ROUND_ROBIN", kBoolean, "1", "client",
     "Spread Level Zero clients over a device's compute engines", &Settings::spread_compute},
    {"CAL_USE_COPY_ROUND_ROBIN", kBoolean, "0", "client", "Spread Level Zero clients over a device's copy engines",
     &Settings::spread_copies},
    {kGroupVariable, kText, "", "client", "Clients of different groups get different workers", &Settings::group},
    {"CAL_DRIVER_ENV", kText, "", "client", "Further variables that the driver reads, separated by commas",
     &Settings::driver_variables},
    {"CAL_ASYNC_CALLS", kBoolean, "1", "client", "0 makes every call wait for its result", &Settings::async_calls},
    {"CAL_USE_CUSTOM_OCL_PLATFORM_NAME", kBoolean, "0", "client", "The platform's name says that it is aggregated",
     &Settings::custom_platform_name},
    {"CAL_MAX_VERBOSITY", kVerbosity, "warning", "all", "How much is logged on stderr", &Settings::verbosity},
    {"CAL_APPEND_PID", kBoolean, "0", "all", "Log lines carry the process id", &Settings::append_pid},
    {"CAL_APPEND_TIMESTAMP", kBoolean, "0", "all", "Log lines carry the time", &Settings::append_timestamp},
    {"CAL_USE_LOGGER_NAME", kBoolean, "0", "all", "Log lines name the part of calrun that wrote them",
     &Settings::use_logger_name},
    {"CAL_OVERRIDE_MALLOC", kBoolean, "0", "client", kNoMallocHook, {}},
    {"CAL_OVERRIDE_MALLOC_THRESHOLD_BYTES", kCount, "0", "client", kNoMallocHook, {}},
});

// Test drivers, the build and calrun's own bookkeeping.
constexpr std::array<const char*, 3> kForeignFamilies = {"CAL_TEST_*", "CAL_COMPILE_*", "CAL_INTERNAL_*"};

[[noreturn]] void reject(const Setting& setting, std::string_view value) {
  throw Error(text("{}='{}' is not valid; it takes {}", setting.name, value, accepted_values(setting.type)));
}

bool parse_boolean(const Setting& setting, std::string_view value) {
  const std::string word = lower_case(value);
  if (word == "1" || word == "on" || word == "true" || word == "yes") return true;
  if (word == "0" || word == "off" || word == "false" || word == "no") return false;
  reject(setting, value);
}

Verbosity parse_verbosity(const Setting& setting, std::string_view value) {
  const auto* found = std::find(kVerbosityNames.begin(), kVerbosityNames.end(), lower_case(value));
  if (found == kVerbosityNames.end()) reject(setting, value);
  return static_cast<Verbosity>(found - kVerbosityNames.begin());
}

template <class Value>
void store(const Setting& setting, Settings& settings, Value value) {
  if (const auto* member = std::get_if<Value Settings::*>(&setting.target)) settings.*(*member) = std::move(value);
}

void assign(const Setting& setting, std::string_view value, Settings& settings) {
  switch (setting.type) {
    case kBoolean:
      return store(setting, settings, parse_boolean(setting, value));
    case kVerbosity:
      return store(setting, settings, parse_verbosity(setting, value));
    case kText:
      return store(setting, settings, std::string(value));
    case kCount:
      if (!parse_unsigned(value)) reject(setting, value);
  }
}

size_t edit_distance(std::string_view from, std::string_view to) {
  std::vector<size_t> row(to.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : from) {
    size_t diagonal = row[0]++;
    for (size_t j = 1; j < row.size(); ++j) {
      const size_t replaced = diagonal + (letter == to[j - 1] ? 0 : 1);
      diagonal = row[j];
      row[j] = std::min({replaced, row[j] + 1, row[j - 1] + 1});
    }
  }
  return row.back();
}

const Setting& nearest_setting(std::string_view name) {
  return *std::min_element(kTable.begin(), kTable.end(), [&](const Setting& a, const Setting& b) {
    return edit_distance(name, a.name) < edit_distance(name, b.name);
  });
}

}  // namespace

std::string_view name_of(Verbosity level) { return kVerbosityNames.at(static_cast<size_t>(level)); }

std::span<const Setting> settings_table() { return kTable; }

std::string accepted_values(SettingType type) {
  switch (type) {
    case kBoolean:
      return "1/0, on/off, true/false or yes/no";
    case kCount:
      return "a whole number";
    case kVerbosity:
      return join({kVerbosityNames.begin(), kVerbosityNames.end()}, ", ");
    case kText:
      break;
  }
  return "text";
}

Settings read_settings(const Environment& environment) {
  Settings settings;
  for (const Setting& setting : kTable) {
    const std::string_view value = trim(value_of(environment, setting.name));
    assign(setting, value.empty() ? setting.default_value : value, settings);
  }
  return settings;
}

void report_unused_settings(const Environment& environment) {
  for (const auto& variable : environment) {
    const std::string& name = variable.first;
    const auto in_family = [&](const char* family) { return matches_glob(family, name); };
    if (!name.starts_with("CAL_") || std::any_of(kForeignFamilies.begin(), kForeignFamilies.end(), in_family)) continue;
    const Setting& nearest = nearest_setting(name);
    if (nearest.name != name) {
      log::warning("{} is not a setting of calrun and is ignored; the nearest is {}", name, nearest.name);
    } else if (std::holds_alternative<std::monostate>(nearest.target)) {
      log::info("{} is set. {}", name, nearest.help);
    }
  }
}

}  // namespace calrun
