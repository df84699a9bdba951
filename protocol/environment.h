#pragma once

#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "protocol/commands.h"

namespace calrun {

using Environment = std::map<std::string, std::string, std::less<>>;

// Marks the processes of one `calrun CMD`, so that its service can find them.
inline constexpr const char* kWorkloadVariable = "CAL_INTERNAL_WORKLOAD";
// The name of the workload whose memory limit a process is under. Nested calruns keep it, and a job's ranks share it.
inline constexpr const char* kAccountVariable = "CAL_INTERNAL_ACCOUNT";
// Set in a worker, where a shim that the loader finds anyway must stay out of the way.
inline constexpr const char* kInsideWorkerVariable = "CAL_INTERNAL_WORKER";

// Set if CUDA is to be served and no driver could be found, so its front is not preloaded. A program may find one.
inline constexpr const char* kLateCudaVariable = "CAL_INTERNAL_LATE_CUDA";

// What the Level Zero loader is told to take for its one driver.
inline constexpr const char* kLevelZeroDriver = "libcalrun_level_zero_driver.so";

Environment current_environment();
// Touches only what differs, so the rest keeps its order.
void change_environment(const Environment& current, const Environment& wanted);
// Empty if the variable is unset.
std::string_view value_of(const Environment& environment, std::string_view name);

// The name of its preloaded library.
const char* front_of(Api api);
// Adds what leads a program's calls of these APIs to the shim in `library_directory`. Doing so twice changes nothing.
Environment with_shims(Environment environment, const std::string& library_directory, const std::vector<Api>& apis);
// The user's own environment: undoes with_shims, whichever copy of calrun did it.
Environment without_shims(Environment environment);
// Leads this API's loader to the user's drivers again, and leaves the rest.
Environment with_own_drivers(Environment environment, Api api);
// The APIs that with_shims has put into this environment.
std::vector<Api> shimmed_apis(const Environment& environment);

// Whether calrun applies this vendor's variable itself, so that the worker's driver must not see the service's value.
bool is_applied_per_client(const std::string& name, Api api);
// The variables that choose a client's worker, with relative paths made absolute.
// `also` lists further names, as CAL_DRIVER_ENV does.
Environment driver_settings(const Environment& environment, std::string_view also, Api api);

}  // namespace calrun
