#pragma once

#include <map>

#include "protocol/ipc/wire.h"

namespace calrun::shim::level_zero {

struct CodeFacts {
  // It has the header and the framing of SPIR-V.
  bool is_spirv = false;
  bool may_print = false;
  // In bytes, by the id of each specialisation constant.
  std::map<uint32_t, size_t> constant_sizes;
};

// Of SPIR-V. Of a native binary it tells only whether that, or SPIR-V within it, speaks of printf.
CodeFacts facts_of(Bytes code);

}  // namespace calrun::shim::level_zero
