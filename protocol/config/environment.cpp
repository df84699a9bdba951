#include "protocol/config/environment.h"

#include <unistd.h>

#include <cstdlib>

namespace calrun {

Environment current_environment() {
  Environment environment;
  for (char** entry = environ; entry != nullptr && *entry != nullptr; ++entry) {
    const std::string_view assignment = *entry;
    const size_t equals = assignment.find('=');
    if (equals != std::string_view::npos) environment.emplace(assignment.substr(0, equals), *entry + equals + 1);
  }
  return environment;
}

void change_environment(const Environment& current, const Environment& wanted) {
  for (const auto& [name, value] : current) {
    if (!wanted.contains(name)) unsetenv(name.c_str());
  }
  for (const auto& [name, value] : wanted) {
    if (!current.contains(name) || current.at(name) != value) setenv(name.c_str(), value.c_str(), 1);
  }
}

std::string_view value_of(const Environment& environment, std::string_view name) {
  const auto found = environment.find(name);
  return found == environment.end() ? std::string_view() : found->second;
}

}  // namespace calrun
