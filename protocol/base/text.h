#pragma once

#include <fmt/core.h>

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace calrun {

// fmt is compiled once, in text.cpp, so that nothing of ours needs libfmt at run time.
std::string format_packed(fmt::string_view pattern, fmt::format_args arguments);

template <class... Arguments>
std::string text(fmt::format_string<const Arguments&...> pattern, const Arguments&... arguments) {
  return format_packed(pattern, fmt::make_format_args(arguments...));
}

// The non-empty pieces between any of the separators.
std::vector<std::string> split(std::string_view list, std::string_view separators);
std::string join(const std::vector<std::string>& pieces, std::string_view separator);
std::string_view trim(std::string_view value);
std::string lower_case(std::string_view value);
std::optional<uint64_t> parse_unsigned(std::string_view digits);
// For text from outside: what could drive a terminal, forge a line or break UTF-8 becomes '?'.
std::string printable(std::string_view untrusted);
// Such as "1.5 GiB".
std::string describe_bytes(uint64_t bytes);
bool matches_glob(const char* pattern, const std::string& name);
bool matches_any(std::span<const char* const> patterns, const std::string& name);

}  // namespace calrun
