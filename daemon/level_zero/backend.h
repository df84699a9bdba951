#pragma once

#include "daemon/worker/backend.h"
#include "daemon/worker/print_desk.h"

namespace calrun::worker::level_zero {

// Call it before the worker starts any thread, because it sets the driver's variables.
std::unique_ptr<Backend> make_backend(WorkerCounters& counters, PrintDesk& print_desk);

// The worker runs itself with this argument to learn what a bare driver shows. The exit status is the number of
// devices.
inline constexpr std::string_view kCountDevices = "count-l0-devices";
int count_devices();

}  // namespace calrun::worker::level_zero
