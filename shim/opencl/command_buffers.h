#pragma once

#include <string_view>

namespace calrun::shim::opencl {

// A recording function as it was before revision 0.9.5 of cl_khr_command_buffer.
void* command_without_properties(std::string_view name);

}  // namespace calrun::shim::opencl
