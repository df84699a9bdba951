#pragma once

#include <functional>
#include <map>
#include <string>
#include <string_view>

namespace calrun {

using Environment = std::map<std::string, std::string, std::less<>>;

// Marks the processes of one `calrun CMD`, so that its service can find them.
inline constexpr const char* kWorkloadVariable = "CAL_INTERNAL_WORKLOAD";
// The name of the workload whose memory limit a process is under. Nested calruns keep it, and a job's ranks share it.
inline constexpr const char* kAccountVariable = "CAL_INTERNAL_ACCOUNT";
// Set in a worker, where a shim that the loader finds anyway must stay out of the way.
inline constexpr const char* kInsideWorkerVariable = "CAL_INTERNAL_WORKER";

// The path of a client's loader, where that is not the system's.
inline constexpr const char* kLoaderVariable = "CAL_INTERNAL_LOADER";
// Set if a front that takes its driver's name is not preloaded, because no driver was found. A program may find one.
inline constexpr const char* kLateFrontVariable = "CAL_INTERNAL_LATE_FRONT";

Environment current_environment();
// For calrun's own programs. Touches only what differs, so the rest keeps its order.
void change_environment(const Environment& current, const Environment& wanted);
// Empty if the variable is unset.
std::string_view value_of(const Environment& environment, std::string_view name);

}  // namespace calrun
