#pragma once

#include <string>
#include <vector>

#include "generated/level_zero/driver.h"
#include "generated/level_zero/ops.h"
#include "protocol/level_zero/wire_types.h"

namespace calrun::worker::level_zero {

using namespace calrun::level_zero;

// The system's loader, which is loaded on first use. Without one, every function fails as not supported.
const Driver& driver();

// Calls a function whose last parameter is its result, and throws its failure.
template <class Result, class Function, class... Arguments>
Result ask(Function* function, Arguments... arguments) {
  Result result{};
  check(function(arguments..., &result));
  return result;
}

// Likewise, for one whose last two are a count and an array. Each element starts as `blank`.
template <class Element, class Count = uint32_t, class Function, class... Arguments>
std::vector<Element> ask_all(Element blank, Function* function, Arguments... arguments) {
  Count count = 0;
  check(function(arguments..., &count, nullptr));
  std::vector<Element> elements(count, blank);
  if (count != 0) check(function(arguments..., &count, elements.data()));
  elements.resize(count);
  return elements;
}

template <class Structure>
Structure tagged(ze_structure_type_t tag) {
  Structure structure{};
  structure.stype = tag;
  return structure;
}

}  // namespace calrun::worker::level_zero
