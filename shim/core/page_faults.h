#pragma once

// The one signal handler that calrun ever has in a program. As with Intel's driver, it comes with the first allocation
// that migrates.

namespace calrun::shim {

// `resolve` gets the address of each fault, and returns false to pass it on to the program's own handler. Call this
// again whenever the program may have set one. It must always be the same function.
void catch_page_faults(bool (*resolve)(const void* address));

}  // namespace calrun::shim
