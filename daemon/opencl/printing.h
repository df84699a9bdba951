#pragma once

#include <functional>

#include "daemon/opencl/marshallers.h"

namespace calrun::worker::opencl {

using Launcher = std::function<cl_int(cl_command_queue, cl_uint wait_count, const cl_event* wait_list, cl_event*)>;

// Queues a kernel that may print, so that it runs under a lease of the output router's. `output` is signalled when it
// has run, which wakes the client if there is text. If this throws, that is left to the caller.
void launch_with_lease(Client& client, Enqueue& call, Token output, const Launcher& launch);

}  // namespace calrun::worker::opencl
