#pragma once

#include "shim/cuda/client.h"

namespace calrun::shim::cuda {

using Parameters = std::shared_ptr<const std::vector<Parameter>>;

// Of a function or kernel. The worker is asked once.
Parameters parameters_of(CUfunction function);
// After code has been unloaded: the driver may give its handles to other functions.
void forget_functions();

// Writes the arguments as the worker's KernelArguments reads them. Returns what of them the driver's status may depend
// on.
uint64_t put_arguments(Command& command, CUfunction function, void** one_by_one, void** extra);

}  // namespace calrun::shim::cuda
