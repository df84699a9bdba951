#include "shim/core/runtime_options.h"

#include <mutex>

#include "protocol/base/error.h"
#include "protocol/base/log.h"
#include "shim/core/first_time.h"
#include "shim/core/per_process.h"
#include "shim/include/calrun.h"

namespace calrun::shim {
namespace {

// These last across a fork too.
std::atomic<const OptionValues*> called_options{nullptr};
std::atomic<bool> has_direct_route{false};

void warn_of_idle_options() {
  RuntimeOptions effective = resolve_options({}, {});
  effective.traced_rank = runtime_options().traced_rank;
  const char* line =
      "runtime options, but for profiler.replicaToProfile, have no effect on the direct route; they need --route "
      "shared";
  if (has_direct_route && effective != runtime_options() && is_first_time(line)) log::warning("{}", line);
}

struct OptionsLock : std::mutex {};

void change_options(OptionValues values) {
  const std::lock_guard lock(per_process<OptionsLock>());
  if (const OptionValues* earlier = called_options) values.merge(OptionValues(*earlier));
  const RuntimeOptions options = resolve_options(current_environment(), values);
  if (present_options != nullptr && values == *called_options) return;
  called_options = make_lasting<OptionValues>(std::move(values));
  present_options = make_lasting<RuntimeOptions>(options);
}

int set_options(const char* json) {
  try {
    if (json == nullptr) throw Error("cal_set_runtime_options: its argument is null");
    change_options(parse_options(json, "cal_set_runtime_options"));
    warn_of_idle_options();
    return CAL_SUCCESS;
  } catch (const std::exception& error) {
    log::error("{}", error.what());
    return CAL_INVALID_OPTIONS;
  }
}

}  // namespace

void note_direct_route() {
  has_direct_route = true;
  warn_of_idle_options();
}

const RuntimeOptions& first_options() {
  change_options({});
  return *present_options;
}

}  // namespace calrun::shim

// For the fronts, which find it by name.
extern "C" __attribute__((visibility("default"))) const void* calrun_options_table() {
  static constexpr int (*kSetter)(const char*) = calrun::shim::set_options;
  return &kSetter;
}
