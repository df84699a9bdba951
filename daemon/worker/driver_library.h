#pragma once

#include <dlfcn.h>
#include <vector>
#include "protocol/config/api.h"

namespace calrun::worker {

// The loader that this worker's clients have. Null if it cannot be opened.
void* open_loader(const ApiDescriptor& api);
// A line for the loader, or for each driver, that does not load. Call it once the loader has looked for its drivers.
std::vector<std::string> failures_to_load(const ApiDescriptor& api);

// Fills a generated Driver from a library. Functions that it lacks go on failing as not supported.
template <class Driver>
void find_functions(Driver& driver, void* library) {
  driver.for_each([&]<class Pointer>(Pointer& function, const char* name) {
    if (void* found = dlsym(library, name)) function = reinterpret_cast<Pointer>(found);
  });
}

}  // namespace calrun::worker
