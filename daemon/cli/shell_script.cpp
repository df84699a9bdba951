#include "daemon/cli/shell_script.h"

#include "protocol/base/text.h"

namespace calrun::cli {
namespace {

std::string quoted(const std::string& value) {
  std::string word = "'";
  for (const char letter : value) word += letter == '\'' ? std::string("'\\''") : std::string(1, letter);
  return word + "'";
}

}  // namespace

std::string shell_script_for(const Environment& current, const Environment& wanted) {
  std::string script;
  for (const auto& [name, value] : current) {
    if (!wanted.contains(name)) script += text("unset {}\n", name);
  }
  for (const auto& [name, value] : wanted) {
    if (!current.contains(name) || current.at(name) != value) script += text("export {}={}\n", name, quoted(value));
  }
  return script;
}

}  // namespace calrun::cli
