#pragma once

#include <dlfcn.h>

namespace calrun::worker {

// Fills a generated Driver from a library. Functions that it lacks go on failing as not supported.
template <class Driver>
void find_functions(Driver& driver, void* library) {
  driver.for_each([&]<class Pointer>(Pointer& function, const char* name) {
    if (void* found = dlsym(library, name)) function = reinterpret_cast<Pointer>(found);
  });
}

}  // namespace calrun::worker
