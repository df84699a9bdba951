#include "protocol/base/mapped_ranges.h"

#include <sys/mman.h>

#include <algorithm>
#include <charconv>

#include "protocol/base/files.h"
#include "protocol/base/text.h"

namespace calrun {
namespace {

// A line reads "start-end rwxp offset device inode name".
MappedRange parse_mapping(std::string_view line) {
  const auto word = [&](char end = ' ') {
    const std::string_view taken = line.substr(0, line.find(end));
    line.remove_prefix(std::min(taken.size() + 1, line.size()));
    return taken;
  };
  const auto number = [](std::string_view digits, int base) {
    uint64_t value = 0;
    std::from_chars(digits.begin(), digits.end(), value, base);
    return value;
  };
  const uint64_t start = number(word('-'), 16);
  const Pages pages(reinterpret_cast<std::byte*>(start), number(word(), 16) - start);
  const std::string_view rights = word();
  const auto right = [&](char letter, int bit) { return rights.find(letter) != std::string_view::npos ? bit : 0; };
  const uint64_t offset = number(word(), 16);
  word();
  return {pages,
          right('r', PROT_READ) | right('w', PROT_WRITE) | right('x', PROT_EXEC),
          rights.ends_with('s'),
          number(word(), 10),
          offset,
          std::string(trim(line))};
}

}  // namespace

MappedRange MappedRange::within(Pages bounds) const {
  MappedRange part = *this;
  std::byte* start = std::max(pages.data(), bounds.data());
  part.pages = {start, std::max(start, std::min(pages.data() + pages.size(), bounds.data() + bounds.size()))};
  part.offset += static_cast<uint64_t>(start - pages.data());
  return part;
}

std::vector<MappedRange> mapped_ranges() {
  std::vector<MappedRange> ranges;
  for (const std::string& line : split(read_file("/proc/self/maps").value_or(""), "\n"))
    ranges.push_back(parse_mapping(line));
  return ranges;
}

}  // namespace calrun
