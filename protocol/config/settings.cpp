#include "protocol/config/settings.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <numeric>

#include "protocol/base/error.h"
#include "protocol/base/limits.h"
#include "protocol/base/log.h"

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
    {kRouteVariable, kRoute, "auto", "client",
     "Share a worker's context where that is safe; always share it; or keep the driver in the process",
     &Settings::route},
    {"CAL_MPS", kBoolean, "0", "client", "Direct CUDA clients share the GPU through a private MPS daemon",
     &Settings::mps},
    {kGroupVariable, kText, "", "client", "Clients of different groups get different workers", &Settings::group},
    {"CAL_MEMORY_LIMIT", kAmount, "", "client", "Device memory for the whole workload, all its processes together",
     &Settings::memory_limit},
    {"CAL_PRIORITY", kPriority, "normal", "client", "The share of a device under contention", &Settings::priority},
    {"CAL_COMPUTE_LIMIT", kShare, "", "client", "The most of the time in which the workload may have work on a device",
     &Settings::compute_limit},
    {"CAL_SUSPEND_AFTER", kDuration, "", "client",
     "A client that is idle this long gives its device memory back until it needs it", &Settings::suspend_after},
    {"CAL_OVERSUBSCRIBE", kBoolean, "0", "client",
     "Clients that set this may together hold more than a device has, and take turns", &Settings::oversubscribe},
    {"CAL_COPY_AFTER", kDuration, "1s", "client",
     "An OpenCL client that is idle this long is copied, so that it outlives its worker", &Settings::copy_after},
    {"CAL_HOST_MEMORY", kAmount, "75%", "client", "The most host memory for suspended and copied clients",
     &Settings::host_memory},
    {"CAL_MOVABLE_MEMORY", kBoolean, "1", "client",
     "0 leaves shared CUDA and Level Zero allocations to the driver's own allocator, where they cannot be suspended",
     &Settings::movable_memory},
    {"CAL_USE_GPU", kUseGpu, "optional", "client",
     "Fail without a GPU; offer CPUs only; use what there is; or wait until a GPU is free and has room",
     &Settings::use_gpu},
    {"CAL_DEVICE", kDevices, "all", "client",
     "auto gives each client the one device with most free memory, and a list those devices", &Settings::devices},
    {"CAL_MEMORY_CACHE", kSize, "256M", "client", "The most freed device memory that a worker keeps for reuse",
     &Settings::memory_cache},
    {"CAL_DEDICATED_STREAMS", kBoolean, CALRUN_DEDICATED_STREAMS, "client",
     "Large staged copies run on a stream of their own, and not on the client's", &Settings::dedicated_streams},
    {"CAL_EVENT_SYNC", kText, "", "client",
     "1 orders those streams by a wait on the host, and any other value by a wait on the device",
     &Settings::event_sync},
    {kOptionsVariable, kText, "", "client", "Runtime options, as a JSON object", &Settings::runtime_options},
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

std::vector<std::string> choices_of(SettingType type) {
  if (type == kVerbosity) return {kVerbosityNames.begin(), kVerbosityNames.end()};
  if (type == kPriority) return {kPriorityNames.begin(), kPriorityNames.end()};
  if (type == kRoute) return {kRouteNames.begin(), kRouteNames.end()};
  if (type == kUseGpu) return {"yes", "no", "optional", "wait"};
  return {"all", "auto"};
}

template <class Value>
bool store(const Setting& setting, Settings& settings, std::optional<Value> value) {
  const auto* member = std::get_if<Value Settings::*>(&setting.target);
  if (member != nullptr && value) settings.*(*member) = std::move(*value);
  return value.has_value();
}

template <class Choice>
std::optional<Choice> parse_choice(SettingType type, std::string_view value) {
  const std::vector<std::string> choices = choices_of(type);
  const auto found = std::find(choices.begin(), choices.end(), lower_case(value));
  return found != choices.end() ? std::optional(static_cast<Choice>(found - choices.begin())) : std::nullopt;
}

// A bit for each. 0 if that is no list.
uint64_t parse_indices(std::string_view list) {
  uint64_t bits = 0;
  for (const std::string& word : split(list, ", ")) {
    const uint64_t index = parse_unsigned(word).value_or(UINT64_MAX);
    if (index >= limits::kDevices) return 0;
    bits |= uint64_t{1} << index;
  }
  return bits;
}

// 0 for none.
std::optional<double> parse_share(std::string_view value) {
  if (value.empty() || parse_boolean(value) == false) return 0;
  // Whoever writes 30 means a percentage, and 0.3 a fraction.
  const bool is_fraction = !value.ends_with('%') && (value.starts_with("0.") || value.starts_with('.'));
  const auto share = parse_amount(std::string(value) + (value.ends_with('%') ? "" : "%"), true);
  if (!share || value == "1" || value == "1.0") return std::nullopt;
  return share->percent == 100 ? 0 : share->percent / (is_fraction ? 1 : 100);
}

// False for a bad value.
bool assign(const Setting& setting, std::string_view value, Settings& settings) {
  switch (setting.type) {
    case kBoolean:
      return store(setting, settings, parse_boolean(value));
    case kText:
      return store(setting, settings, std::optional(std::string(value)));
    case kAmount:
    case kSize:
      return value.empty() || store(setting, settings, parse_amount(value, setting.type == kAmount));
    case kShare:
      return store(setting, settings, parse_share(value));
    case kDuration:
      return store(setting, settings, value.empty() || parse_boolean(value) == false ? 0 : parse_seconds(value));
    case kVerbosity:
      return store(setting, settings, parse_choice<Verbosity>(setting.type, value));
    case kPriority:
      return store(setting, settings, parse_choice<Priority>(setting.type, value));
    case kUseGpu:
      if (const auto is_wanted = parse_boolean(value)) value = *is_wanted ? "yes" : "no";
      return store(setting, settings, parse_choice<UseGpu>(setting.type, value));
    case kDevices:
      if ((settings.listed_devices = parse_indices(value)) != 0)
        return store(setting, settings, std::optional(DeviceChoice::kListed));
      return store(setting, settings, parse_choice<DeviceChoice>(setting.type, value));
    case kRoute:
      return store(setting, settings, parse_choice<Route>(setting.type, value));
    case kCount:
      break;
  }
  return parse_unsigned(value).has_value();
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
  std::array<std::string_view, kTable.size()> names;
  std::transform(kTable.begin(), kTable.end(), names.begin(), std::mem_fn(&Setting::name));
  return kTable.at(std::find(names.begin(), names.end(), nearest_name(name, names)) - names.begin());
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
    case kAmount:
      return "a size with its unit (K, M, G or T), such as 512M or 4Gi, or a share such as 25%";
    case kSize:
      return "0, or a size with its unit (K, M, G or T), such as 512M or 4Gi";
    case kShare:
      return "a share such as 30%, or off";
    case kDuration:
      return "seconds, a duration such as 500ms or 10m, or off";
    case kDevices:
      return "all, auto, or indices such as 0,2";
    case kText:
      return "text";
    default:
      return join(choices_of(type), ", ");
  }
}

std::optional<bool> parse_boolean(std::string_view word) {
  const std::string lower = lower_case(word);
  if (lower == "1" || lower == "on" || lower == "true" || lower == "yes") return true;
  if (lower == "0" || lower == "off" || lower == "false" || lower == "no") return false;
  return std::nullopt;
}

std::optional<Amount> parse_amount(std::string_view value, bool takes_percent) {
  if (parse_boolean(value) == false) return Amount();
  double number = 0;
  const auto [rest, error] = std::from_chars(value.begin(), value.end(), number, std::chars_format::fixed);
  if (error != std::errc() || !(number >= 0)) return std::nullopt;
  const std::string unit = lower_case(trim({rest, value.end()}));
  if (unit == "%")
    return takes_percent && number > 0 && number <= 100 ? std::optional(Amount{0, number}) : std::nullopt;
  const size_t power = unit.empty() ? std::string::npos : std::string_view("kmgt").find(unit.front());
  const std::string ending = power == std::string::npos ? unit : unit.substr(1);
  if (power != std::string::npos) number = std::ldexp(number, 10 * static_cast<int>(power + 1));
  const bool is_known =
      ending.empty() || ending == "b" || ((ending == "ib" || ending == "i") && power != std::string::npos);
  // Whoever writes 4, 4096 or 81920 does not mean bytes.
  if (!is_known || number >= 0x1p62 || (number != 0 && number < (unit.empty() ? 0x1p20 : 1024))) return std::nullopt;
  return Amount{static_cast<uint64_t>(number)};
}

std::optional<double> parse_seconds(std::string_view value) {
  static constexpr auto kUnits = std::to_array<std::pair<std::string_view, double>>(
      {{"", 1}, {"ms", 1e-3}, {"s", 1}, {"sec", 1}, {"m", 60}, {"min", 60}, {"h", 3600}, {"d", 86400}});
  double seconds = 0;
  // As in 1h30m.
  do {
    double number = 0;
    const auto [rest, error] = std::from_chars(value.begin(), value.end(), number);
    const auto* end = std::find_if(rest, value.end(), [](char letter) { return letter >= '0' && letter <= '9'; });
    const auto* unit =
        std::ranges::find(kUnits, lower_case(trim({rest, end})), [](const auto& each) { return each.first; });
    if (error != std::errc() || !(number >= 0) || unit == kUnits.end() || (unit->first.empty() && end != value.end()))
      return std::nullopt;
    seconds += number * unit->second;
    value = {end, value.end()};
  } while (!value.empty());
  return seconds <= 1e9 ? std::optional(seconds) : std::nullopt;
}

std::string_view nearest_name(std::string_view name, std::span<const std::string_view> known) {
  return *std::min_element(known.begin(), known.end(), [&](std::string_view a, std::string_view b) {
    return edit_distance(name, a) < edit_distance(name, b);
  });
}

Settings read_settings(const Environment& environment) {
  Settings settings;
  for (const Setting& setting : kTable) {
    const std::string_view value = trim(value_of(environment, setting.name));
    if (!assign(setting, value.empty() ? setting.default_value : value, settings))
      throw Error(text("{}='{}' is not valid; it takes {}", setting.name, value, accepted_values(setting.type)));
  }
  return settings;
}

void check_flag(std::string_view flag, std::string_view setting_name, std::string_view value) {
  const Setting& setting = nearest_setting(setting_name);
  Settings unused;
  if ((setting.type != kText && trim(value).empty()) || !assign(setting, trim(value), unused))
    throw Error(text("{} '{}' is not valid; it takes {}", flag, value, accepted_values(setting.type)));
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
