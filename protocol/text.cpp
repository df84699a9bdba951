#include "protocol/text.h"

#include <fmt/format.h>
#include <fnmatch.h>

#include <algorithm>
#include <charconv>

namespace calrun {

std::string format_packed(fmt::string_view pattern, fmt::format_args arguments) {
  return fmt::vformat(pattern, arguments);
}

std::vector<std::string> split(std::string_view list, std::string_view separators) {
  std::vector<std::string> pieces;
  size_t start = list.find_first_not_of(separators);
  while (start != std::string_view::npos) {
    const size_t end = list.find_first_of(separators, start);
    pieces.emplace_back(list.substr(start, end - start));
    start = list.find_first_not_of(separators, end);
  }
  return pieces;
}

std::string join(const std::vector<std::string>& pieces, std::string_view separator) {
  std::string joined;
  for (size_t i = 0; i < pieces.size(); ++i) joined.append(i == 0 ? "" : separator).append(pieces[i]);
  return joined;
}

std::string_view trim(std::string_view value) {
  constexpr std::string_view kSpaces = " \t\r\n";
  const size_t first = value.find_first_not_of(kSpaces);
  if (first == std::string_view::npos) return {};
  return value.substr(first, value.find_last_not_of(kSpaces) - first + 1);
}

std::string lower_case(std::string_view value) {
  std::string lowered(value);
  // Not tolower: the locale is the application's.
  std::transform(lowered.begin(), lowered.end(), lowered.begin(),
                 [](char c) { return c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c; });
  return lowered;
}

std::optional<uint64_t> parse_unsigned(std::string_view digits) {
  uint64_t value = 0;
  const char* last = digits.data() + digits.size();
  const auto [end, error] = std::from_chars(digits.data(), last, value);
  if (error != std::errc{} || end != last) return std::nullopt;
  return value;
}

bool matches_glob(const char* pattern, const std::string& name) { return fnmatch(pattern, name.c_str(), 0) == 0; }

}  // namespace calrun
