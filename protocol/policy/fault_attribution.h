#pragma once

#include <sys/types.h>

#include <string>

#include "protocol/ipc/worker_page.h"

namespace calrun {

// Only a kernel can fault a device, but a call into the driver can end the process too.
enum class Fault { kOfDevice, kOfProcess };

// Takes the worker out of service for good. Returns the end of a sentence about the fault, such as " while only
// process 7 had work running", or nothing. That is judged at the first call, so every client is told the same.
std::string attribute_fault(WorkerCounters& counters, policy::Page& page, pid_t worker, Fault fault);

}  // namespace calrun
