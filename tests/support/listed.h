#pragma once

#include <cstdlib>
#include <string>

namespace calrun::test {

// Whether the variable, a list with commas, has this entry.
[[gnu::noinline]] inline bool is_listed(const char* variable, const char* entry) {
  const char* list = std::getenv(variable);
  return list != nullptr && ("," + std::string(list) + ",").find("," + std::string(entry) + ",") != std::string::npos;
}

}  // namespace calrun::test
