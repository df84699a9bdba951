#pragma once

#include <string>
#include <vector>

#include "protocol/opencl/messages.h"

namespace calrun::opencl {

// The answer to one of the clGet*Info functions. These throw its failure.
template <class Value, class Function, class... Arguments>
Value info(Function function, Arguments... arguments) {
  Value value{};
  require_success(function(arguments..., sizeof(Value), &value, nullptr));
  return value;
}

template <class Element, class Function, class... Arguments>
std::vector<Element> info_array(Function function, Arguments... arguments) {
  size_t size = 0;
  require_success(function(arguments..., 0, nullptr, &size));
  std::vector<Element> elements(size / sizeof(Element));
  if (size != 0) require_success(function(arguments..., size, elements.data(), nullptr));
  return elements;
}

template <class Function, class... Arguments>
std::string info_string(Function function, Arguments... arguments) {
  std::vector<char> letters = info_array<char>(function, arguments...);
  letters.push_back('\0');
  return letters.data();
}

}  // namespace calrun::opencl
