#pragma once

// Runtime options: how one client waits, runs callbacks, reports errors and is traced.

#include <map>
#include <optional>
#include <span>

#include "protocol/config/environment.h"
#include "protocol/ipc/waiting.h"

namespace calrun {

// The contents of an options file, as the launcher has read and checked them.
inline constexpr const char* kOptionsFileVariable = "CAL_INTERNAL_OPTIONS";

// The defaults are in the table, not here: get one from resolve_options.
struct RuntimeOptions {
  enum class Sync : uint8_t { kPolling, kHybrid, kInterrupt, kDefault };
  enum class Callbacks : uint8_t { kSingleThread, kCollaborative, kDedicated };
  static constexpr uint32_t kOneForEachCore = UINT32_MAX;

  Sync sync{};
  Timeout poll_pause{};
  Timeout fault_check_period{};
  Timeout wait_limit{};
  Callbacks callbacks{};
  uint32_t callback_threads = 0;
  bool follows_numa = false;
  bool returns_deferred_errors = false;
  bool checks_at_launch = false;
  std::optional<int32_t> traced_rank;

  bool operator==(const RuntimeOptions&) const = default;
};

struct Option {
  std::string_view key;
  std::string_view takes;
  std::string_view default_value;
  std::string_view help;
  // False for a bad value.
  bool (*assign)(RuntimeOptions& options, std::string_view value);
};
std::span<const Option> options_table();

// By key.
using OptionValues = std::map<std::string, std::string>;

// Throws Error that names `source` and the line and column, or the key and what it takes.
OptionValues parse_options(std::string_view json, std::string_view source);
std::string options_as_json(const OptionValues& values);
// The variable overrides `called`, and that overrides the file. Throws Error, also for values that do not go together.
RuntimeOptions resolve_options(const Environment& environment, OptionValues called = {});

}  // namespace calrun
