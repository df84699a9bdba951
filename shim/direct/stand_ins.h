#pragma once

// What a program gets when it opens a vendor's library itself.

#include "shim/direct/router.h"

namespace calrun::shim {

// Each API adds its libraries when the shim is loaded.
struct StandIn {
  // Returns the name to open in place of `name`, or that one.
  using Choose = const char* (*)(const char* name, int flags, const void* caller);

  StandIn(const char* its_prefix, Choose its_choice);

  const char* prefix;
  Choose choose;
  const StandIn* next;
};

// Whether calrun serves this API here.
bool has_front(const ApiDescriptor& api);
// The usual choice: the API's view, if the router stands in and the vendor's library is there.
const char* stand_in_by(Router& router, const char* name, int flags, const void* caller);
// The view, or if that cannot be loaded, the front alone.
const char* view_of(const ApiDescriptor& api, void* vendor);

}  // namespace calrun::shim
