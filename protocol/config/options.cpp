#include "protocol/config/options.h"

#include <charconv>
#include <nlohmann/json.hpp>

#include "protocol/base/error.h"
#include "protocol/base/text.h"
#include "protocol/config/settings.h"

namespace calrun {
namespace {

using nlohmann::json;

constexpr uint32_t kMostCallbackThreads = 1024;
constexpr std::string_view kBooleanWords = "true or false";

template <class Choice>
bool choose(Choice& target, std::string_view value, std::initializer_list<std::string_view> names) {
  const auto* found = std::find(names.begin(), names.end(), lower_case(value));
  if (found != names.end()) target = static_cast<Choice>(found - names.begin());
  return found != names.end();
}

bool read_microseconds(Timeout& target, std::string_view value) {
  const std::optional<uint64_t> number = parse_unsigned(value);
  if (!number || *number > UINT32_MAX) return false;
  target = Timeout(*number);
  return true;
}

bool read_wait_limit(RuntimeOptions& options, std::string_view value) {
  const double seconds = parse_seconds(value).value_or(-1);
  if (seconds < 0) return false;
  options.wait_limit = seconds == 0 ? kForever : std::chrono::ceil<Timeout>(std::chrono::duration<double>(seconds));
  return true;
}

bool read_threads(RuntimeOptions& options, std::string_view value) {
  const uint64_t number = parse_unsigned(value).value_or(UINT64_MAX);
  options.callback_threads =
      number <= kMostCallbackThreads ? static_cast<uint32_t>(number) : RuntimeOptions::kOneForEachCore;
  return number <= kMostCallbackThreads || lower_case(value) == "auto";
}

bool read_rank(RuntimeOptions& options, std::string_view value) {
  const uint64_t number = parse_unsigned(value).value_or(UINT64_MAX);
  if (number <= INT32_MAX) options.traced_rank = number;
  return number <= INT32_MAX || lower_case(value) == "all";
}

template <bool RuntimeOptions::*Member>
bool read_switch(RuntimeOptions& options, std::string_view value) {
  options.*Member = parse_boolean(value).value_or(false);
  return parse_boolean(value).has_value();
}

constexpr auto kOptions = std::to_array<Option>({
    {"target.syncMethod", "polling, hybrid, interrupt, default", "default",
     "How a client waits: never sleeps; spins for 200 µs and then sleeps; sleeps at once; or spins while that pays",
     [](RuntimeOptions& options, std::string_view value) {
       return choose(options.sync, value, {"polling", "hybrid", "interrupt", "default"});
     }},
    {"target.syncPollPeriodUs", "a whole number", "0", "The pause between polls, with `polling`",
     [](RuntimeOptions& options, std::string_view value) { return read_microseconds(options.poll_pause, value); }},
    {"target.exceptionPollPeriodUs", "a whole number above 0", "250000",
     "How often a wait checks whether a fault has ended its worker",
     [](RuntimeOptions& options, std::string_view value) {
       return read_microseconds(options.fault_check_period, value) && options.fault_check_period != Timeout::zero();
     }},
    {"target.hostSyncTimeout", "seconds, a duration such as 10m, or 0 for none", "0",
     "A longer wait for the device fails, and so does every later call", read_wait_limit},
    {"streamCallbacks.multiThreadMode", "singleThread, collaborative, dedicated", "singleThread",
     "Callbacks run on one thread; on a pool that waiting application threads help; or on a pool alone",
     [](RuntimeOptions& options, std::string_view value) {
       return choose(options.callbacks, value, {"singlethread", "collaborative", "dedicated"});
     }},
    {"streamCallbacks.numWorkerThreads", "a whole number up to 1024, or auto", "0",
     "The pool's threads: 0 for `singleThread`, and otherwise above 0. auto is one a core", read_threads},
    {"streamCallbacks.numaAware", kBooleanWords, "false",
     "A pool on the cores of each NUMA node that has a device in use", read_switch<&RuntimeOptions::follows_numa>},
    {"debug.exceptOnDeviceError", kBooleanWords, "true",
     "false only logs the error of a call that had returned already, unless it is fatal",
     read_switch<&RuntimeOptions::returns_deferred_errors>},
    {"debug.checkForDeviceErrorAtRun", kBooleanWords, "false",
     "Each launch waits for its queue before and after, and returns what it finds",
     read_switch<&RuntimeOptions::checks_at_launch>},
    {"profiler.replicaToProfile", "a rank, or all", "all", "`--trace` shows only this rank. `--summary` covers all",
     read_rank},
});

void check_option(const std::string& key, const std::string& value, std::string_view source) {
  std::array<std::string_view, kOptions.size()> keys;
  std::transform(kOptions.begin(), kOptions.end(), keys.begin(), std::mem_fn(&Option::key));
  const auto* found = std::find(keys.begin(), keys.end(), key);
  if (found == keys.end()) {
    throw Error(text("{}: '{}' is no option; the nearest is {}, and calrun --help-all lists them", source, key,
                     nearest_name(key, keys)));
  }
  const Option& option = kOptions.at(found - keys.begin());
  if (RuntimeOptions unused; !option.assign(unused, value))
    throw Error(text("{}: {}='{}' is not valid; it takes {}", source, key, value, option.takes));
}

json parse_object(std::string_view contents, std::string_view source) {
  if (contents.find('\0') != std::string_view::npos)
    throw Error(text("{}: it is not UTF-8 text; save it as that", source));
  std::vector<std::string> seen;
  const auto check = [&](int depth, json::parse_event_t event, const json& parsed) {
    if (depth > 1 && !seen.empty())
      throw Error(text("{}: '{}' must be one value; a key is written as \"target.syncMethod\"", source, seen.back()));
    if (event == json::parse_event_t::array_start && depth == 0)
      throw Error(text("{}: it is not a JSON object", source));
    if (event != json::parse_event_t::key) return true;
    const auto& key = parsed.get_ref<const std::string&>();
    if (std::count(seen.begin(), seen.end(), key) != 0) throw Error(text("{}: '{}' is given twice", source, key));
    seen.push_back(key);
    return true;
  };
  try {
    json object = json::parse(contents, check, true, true);
    if (!object.is_object()) throw Error(text("{}: it is not a JSON object", source));
    return object;
  } catch (const json::exception& error) {
    // Without the library's name for the error.
    const std::string_view what = error.what();
    throw Error(text("{}: {}", source, what.substr(what.find(' ') + 1)));
  }
}

}  // namespace

std::span<const Option> options_table() { return kOptions; }

OptionValues parse_options(std::string_view contents, std::string_view source) {
  OptionValues values;
  const json object = parse_object(contents, source);
  for (const auto& [key, value] : object.items()) {
    values[key] = value.is_string() ? std::string(trim(value.get_ref<const std::string&>())) : value.dump();
    check_option(key, values[key], source);
  }
  return values;
}

std::string options_as_json(const OptionValues& values) { return json(values).dump(); }

RuntimeOptions resolve_options(const Environment& environment, OptionValues called) {
  const auto read = [&](const char* variable) {
    const std::string_view contents = trim(value_of(environment, variable));
    return contents.empty() ? OptionValues() : parse_options(contents, variable);
  };
  OptionValues values = read(kOptionsVariable);
  values.merge(called);
  values.merge(read(kOptionsFileVariable));
  RuntimeOptions options;
  for (const Option& option : kOptions) {
    const auto given = values.find(std::string(option.key));
    option.assign(options, given != values.end() ? given->second : option.default_value);
  }
  const bool has_pool = options.callbacks != RuntimeOptions::Callbacks::kSingleThread;
  if (has_pool != (options.callback_threads != 0)) {
    throw Error(
        "streamCallbacks.numWorkerThreads must be 0 if streamCallbacks.multiThreadMode is singleThread, and "
        "above 0 or auto if it is collaborative or dedicated");
  }
  if (options.follows_numa && !has_pool)
    throw Error("streamCallbacks.numaAware needs streamCallbacks.multiThreadMode collaborative or dedicated");
  return options;
}

}  // namespace calrun
