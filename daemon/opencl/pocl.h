#pragma once

// What only PoCL needs.

#include <string>
#include <vector>

#include "daemon/opencl/driver.h"

namespace calrun::worker::opencl {

bool is_pocl(cl_device_id device);

// It loads equal programs of one process once, and before version 4 their variables with them. These two make a program
// unlike any other in this worker: an option for a source, and a binary that has variables with another hash.
std::string option_for_own_variables();
void give_own_variables(std::vector<unsigned char>& binary);

}  // namespace calrun::worker::opencl
