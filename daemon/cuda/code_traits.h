#pragma once

#include <set>

#include "protocol/wire.h"

namespace calrun::worker::cuda {

// What a module's kernels may do besides computing.
struct CodeTraits {
  bool may_print = false;
  bool may_assert = false;

  void include(const CodeTraits& other) {
    may_print = may_print || other.may_print;
    may_assert = may_assert || other.may_assert;
  }
};

// By the functions that an image names. Of a fat binary, it reads only the code for these major architectures, or the
// PTX if there is none. What it cannot read may do anything.
CodeTraits traits_of(Bytes image_untrusted, const std::set<int>& architectures);

}  // namespace calrun::worker::cuda
