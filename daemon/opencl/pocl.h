#pragma once

// What only PoCL needs.

#include <string>
#include <vector>

#include "daemon/opencl/driver.h"
#include "daemon/worker/client_link.h"

namespace calrun::worker::opencl {

bool is_pocl(cl_device_id device);

// Its compiler takes one build of a process at a time, and none can be cancelled. So another process can go first and
// fill its cache. False if the client has gone meanwhile, and then that process is ended.
bool build_elsewhere_first(cl_program program, const char* options, const ClientLink& client);

// It loads equal programs of one process once, and before version 4 their variables with them. These two make a program
// unlike any other in this worker: an option for a source, and a binary that has variables with another hash.
std::string option_for_own_variables();
// False if it has none.
bool give_own_variables(std::vector<unsigned char>& binary);

}  // namespace calrun::worker::opencl
