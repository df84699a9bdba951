#pragma once

#include <functional>

namespace calrun::shim {

// A thread that lasts as long as the process, and gets none of the application's signals.
void start_thread(const char* name, std::function<void()> work);

}  // namespace calrun::shim
