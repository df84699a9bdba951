#pragma once

#include <functional>

#include "daemon/opencl/forms.h"

namespace calrun::worker::opencl {

using Launcher = std::function<cl_int(cl_command_queue, cl_uint wait_count, const cl_event* wait_list, cl_event*)>;

// Queues a kernel that may print, so that it runs in its client's turn at the PrintDesk. `output` is paid when it has
// run, with what it printed as the reply. If this throws, `output` is still owed.
void launch_in_turn(Client& client, Enqueue& call, Ticket output, const Launcher& launch);

}  // namespace calrun::worker::opencl
