#include "protocol/base/text.h"

#include <fmt/format.h>
#include <fnmatch.h>

#include <algorithm>
#include <boost/nowide/utf/utf.hpp>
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

std::string printable(std::string_view untrusted) {
  std::string plain;
  const char* const end = untrusted.data() + untrusted.size();
  for (const char* next = untrusted.data(); next != end;) {
    const char* start = next;
    const auto letter = boost::nowide::utf::utf_traits<char>::decode(next, end);
    const bool is_broken = letter == boost::nowide::utf::illegal || letter == boost::nowide::utf::incomplete;
    const bool is_control = letter < ' ' || (letter >= 0x7f && letter <= 0x9f);
    const bool reorders = (letter >= 0x2028 && letter <= 0x202e) || (letter >= 0x2066 && letter <= 0x2069);
    if (is_broken) next = start + 1;
    plain += is_broken || is_control || reorders ? std::string_view("?") : std::string_view(start, next);
  }
  return plain;
}

std::string describe_bytes(uint64_t bytes) {
  if (bytes < 1024) return text("{} B", bytes);
  auto size = static_cast<double>(bytes) / 1024;
  std::string_view units = "KMGTPE";
  for (; size >= 1024; size /= 1024) units.remove_prefix(1);
  return text("{:.1f} {}iB", size, units.front());
}

bool matches_glob(const char* pattern, const std::string& name) { return fnmatch(pattern, name.c_str(), 0) == 0; }

bool matches_any(std::span<const char* const> patterns, const std::string& name) {
  return std::ranges::any_of(patterns, [&](const char* pattern) { return matches_glob(pattern, name); });
}

}  // namespace calrun
