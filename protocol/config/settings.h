#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "protocol/config/client_policy.h"
#include "protocol/config/environment.h"

namespace calrun {

enum class Verbosity : uint8_t { kSilent, kCritical, kError, kWarning, kInfo, kDebug, kBloat, kPerformance };

std::string_view name_of(Verbosity level);

// The defaults are in the table, not here: get one from read_settings.
struct Settings {
  std::string socket_path;
  std::string group;
  std::string driver_variables;
  std::string cuda_driver;
  std::string level_zero_driver;
  std::string runtime_options;
  std::string event_sync;
  Amount memory_limit;
  Amount memory_cache;
  Amount host_memory;
  double compute_limit = 0;
  double suspend_after = 0;
  double copy_after = 0;
  Priority priority = Priority::kNormal;
  UseGpu use_gpu = UseGpu::kOptional;
  DeviceChoice devices = DeviceChoice::kAll;
  uint64_t listed_devices = 0;
  Route route = Route::kAuto;
  Verbosity verbosity = Verbosity::kWarning;
  bool enable_opencl = false;
  bool enable_cuda = false;
  bool enable_level_zero = false;
  bool redirect_level_zero = false;
  bool spread_compute = false;
  bool spread_copies = false;
  bool async_calls = false;
  bool append_pid = false;
  bool append_timestamp = false;
  bool use_logger_name = false;
  bool custom_platform_name = false;
  bool dedicated_streams = false;
  bool mps = false;
  bool oversubscribe = false;
  bool movable_memory = false;
};

enum class SettingType : uint8_t {
  kBoolean,
  kCount,
  kText,
  kAmount,
  kSize,
  kShare,
  kDuration,
  kVerbosity,
  kPriority,
  kUseGpu,
  kDevices,
  kRoute
};

struct Setting {
  std::string_view name;
  SettingType type;
  std::string_view default_value;
  std::string_view scope;
  std::string_view help;
  // monostate: accepted for the sake of existing scripts, and without effect.
  std::variant<std::monostate, bool Settings::*, std::string Settings::*, Amount Settings::*, double Settings::*,
               Verbosity Settings::*, Priority Settings::*, UseGpu Settings::*, DeviceChoice Settings::*,
               Route Settings::*>
      target;
};

inline constexpr const char* kSocketVariable = "CAL_LISTENER_SOCKET_PATH";
inline constexpr const char* kGroupVariable = "CAL_GROUP";
inline constexpr const char* kRouteVariable = "CAL_ROUTE";
inline constexpr const char* kOptionsVariable = "CAL_RUNTIME_OPTIONS";

std::span<const Setting> settings_table();
std::string accepted_values(SettingType type);

std::optional<bool> parse_boolean(std::string_view word);
std::optional<Amount> parse_amount(std::string_view value, bool takes_percent);
// Such as 90, 0.5s, 10m or 1h30m.
std::optional<double> parse_seconds(std::string_view value);
// The one of `known` that the fewest edits turn `name` into.
std::string_view nearest_name(std::string_view name, std::span<const std::string_view> known);

// Throws Error for a bad value, naming it and what is accepted. An empty value counts as unset.
Settings read_settings(const Environment& environment);

// Likewise, for a setting's value that a flag of this name gave.
void check_flag(std::string_view flag, std::string_view setting_name, std::string_view value);

// Warns of unknown CAL_* variables, and notes those that have no effect.
void report_unused_settings(const Environment& environment);

}  // namespace calrun
