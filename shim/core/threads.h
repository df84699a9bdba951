#pragma once

#include <functional>

namespace calrun::shim {

// For work that has no caller to fail.
void run_and_log(const std::function<void()>& work);

// Runs ahead of the exit handlers of a driver that has started, and not in a forked child.
void at_exit(std::function<void()> action);

// A detached thread that gets none of the application's signals.
void start_thread(const char* name, std::function<void()> work);

}  // namespace calrun::shim
