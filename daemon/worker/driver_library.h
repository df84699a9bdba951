#pragma once

#include <dlfcn.h>

namespace calrun::worker {

// A client must be able to tell the driver's addresses from its own. Call this before the driver is loaded.
void move_mappings_out_of_the_way();

// Fills a generated Driver from a library. Functions that it lacks go on failing as not supported.
template <class Driver>
void find_functions(Driver& driver, void* library) {
  driver.for_each([&]<class Pointer>(Pointer& function, const char* name) {
    if (void* found = dlsym(library, name)) function = reinterpret_cast<Pointer>(found);
  });
}

}  // namespace calrun::worker
