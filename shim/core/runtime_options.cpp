#include "shim/core/runtime_options.h"

#include <mutex>

#include "protocol/error.h"
#include "protocol/log.h"
#include "shim/core/per_process.h"
#include "shim/include/calrun.h"

namespace calrun::shim {
namespace {

// These last across a fork too.
std::atomic<const OptionValues*> called_options{nullptr};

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
    return CAL_SUCCESS;
  } catch (const std::exception& error) {
    log::error("{}", error.what());
    return CAL_INVALID_OPTIONS;
  }
}

}  // namespace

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
