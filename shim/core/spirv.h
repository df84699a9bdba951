#pragma once

#include <map>

#include <set>
#include <string>
#include "protocol/ipc/wire.h"

namespace calrun::shim {

struct CodeFacts {
  // It has the header and the framing of SPIR-V.
  bool is_spirv = false;
  bool may_print = false;
  // The kernels that cannot, whatever the code is linked with.
  std::set<std::string> quiet_kernels;
  // In bytes, by the id of each specialisation constant.
  std::map<uint32_t, size_t> constant_sizes;
};

// Of SPIR-V. Of a native binary it tells only whether that, or SPIR-V within it, speaks of printf.
CodeFacts facts_of(Bytes code);

}  // namespace calrun::shim
