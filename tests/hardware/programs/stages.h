#pragma once

// A program of the hardware check is a series of stages. Each is named before it runs, so that the last line of the
// output locates a failure, a crash or a hang.

#include <functional>
#include <string>

namespace calrun::hardware {

void stage(const char* name);
// Throws unless it holds.
void require(bool condition, const std::string& complaint);

// Requires that `work` writes `text` to this process's own descriptor, and not just to a file that the service shares.
void require_output(int descriptor, const std::string& text, const std::function<void()>& work);

// Prints, on lines that begin with "context: ", what shows whether this process has a context on the vendor's driver.
void report_own_context();

// Returns the exit status.
int run_stages(void (*stages)());

// What the check has given to --memory-limit, or 0.
size_t memory_limit();

}  // namespace calrun::hardware
