#pragma once

#include <string>

#include "protocol/config/api.h"

// The edge of the shim, which no exception crosses.
namespace calrun::shim {

// The API's code for the exception being handled. It logs what the code cannot tell.
int32_t status_of_exception(const char* function, const ErrorCodes& codes, bool has_started);

// For a call, or a use of one, that cannot be forwarded. It says so once.
void report_refusal(const std::string& what, const char* reason);
[[noreturn]] void refuse(const std::string& what, const char* reason = nullptr);

}  // namespace calrun::shim
