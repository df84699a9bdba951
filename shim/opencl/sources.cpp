#include "shim/opencl/sources.h"

#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <optional>
#include <set>

#include "protocol/base/descriptor.h"
#include "protocol/base/text.h"

namespace calrun::shim::opencl {
namespace {

namespace fs = std::filesystem;
constexpr size_t kNowhere = std::string_view::npos;

bool contains(std::string_view text, std::string_view word) { return text.find(word) != kNowhere; }

// Every PoCL binary has names such as printf_buffer, whether it prints or not.
bool mentions_printf(std::string_view text) {
  constexpr std::string_view kWord = "printf";
  for (size_t at = text.find(kWord); at != kNowhere; at = text.find(kWord, at + 1)) {
    if (!text.substr(at + kWord.size()).starts_with('_')) return true;
  }
  return false;
}

std::string_view after_blanks(std::string_view text) {
  return text.substr(std::min(text.find_first_not_of(" \t"), text.size()));
}

// `directive` follows a '#'.
void note_directive(std::string_view directive, SourceFacts& facts) {
  constexpr std::string_view kInclude = "include";
  directive = after_blanks(directive);
  if (!directive.starts_with(kInclude)) {
    for (const std::string_view other : {"import", "embed", "/*", "\\"}) {
      facts.has_hidden_includes = facts.has_hidden_includes || directive.starts_with(other);
    }
    return;
  }
  const std::string_view name = after_blanks(directive.substr(kInclude.size()));
  const bool is_literal = name.starts_with('"') || name.starts_with('<');
  const size_t end = is_literal ? name.find(name.front() == '<' ? '>' : '"', 1) : kNowhere;
  if (end == kNowhere) {
    facts.has_hidden_includes = true;
  } else {
    facts.includes.emplace_back(name.substr(1, end - 1));
  }
}

std::optional<std::string> read_file(const fs::path& path) {
  struct stat facts {};
  if (stat(path.c_str(), &facts) != 0 || !S_ISREG(facts.st_mode)) return std::nullopt;
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  std::string text(static_cast<size_t>(facts.st_size), '\0');
  if (!file || read(file.get(), text.data(), text.size()) != facts.st_size) return std::nullopt;
  return text;
}

// The working directory and those of -I. Nothing if another option could bring in files.
std::optional<std::vector<fs::path>> include_directories(std::string_view options) {
  static constexpr auto kHarmless = std::to_array<const char*>({"-D*", "-U*", "-cl-*", "-[wg]", "-W[!p]*", "-O?"});
  std::vector<fs::path> directories = {"."};
  const std::vector<std::string> words = split(options, " \t\n");
  for (size_t i = 0; i < words.size(); ++i) {
    std::string word = words[i];
    if ((word == "-I" || word == "-D" || word == "-U") && i + 1 < words.size()) word += words[++i];
    if (word.starts_with("-I")) {
      std::erase(word, '"');
      directories.emplace_back(word.substr(2));
    } else if (std::none_of(kHarmless.begin(), kHarmless.end(),
                            [&](const char* glob) { return matches_glob(glob, word); })) {
      return std::nullopt;
    }
  }
  return directories;
}

}  // namespace

SourceFacts::SourceFacts(std::string_view source)
    : has_hidden_includes(contains(source, "__has_include")),
      uses_the_clock(contains(source, "__TIME") || contains(source, "__DATE__")),
      may_print(mentions_printf(source)) {
  for (size_t at = source.find('#'); at != kNowhere; at = source.find('#', at + 1))
    note_directive(source.substr(at + 1), *this);
}

BuildInputs::BuildInputs(const SourceFacts& source, std::string_view options) {
  const auto directories = include_directories(options);
  if (!directories) {
    is_repeatable = false;
    may_print = true;
    return;
  }
  // Each with the directory of the file that it came from. Macros in the options are source too.
  std::vector<std::pair<SourceFacts, fs::path>> unread = {{source, "."}, {SourceFacts(options), "."}};
  std::set<fs::path> seen;
  while (!unread.empty()) {
    const auto [facts, home] = std::move(unread.back());
    unread.pop_back();
    may_print = may_print || facts.may_print || facts.has_hidden_includes;
    is_repeatable = is_repeatable && !facts.has_hidden_includes && !facts.uses_the_clock;
    std::vector<fs::path> places = *directories;
    places.push_back(home);
    for (const std::string& name : facts.includes) {
      // Compilers differ in where they look first, so every candidate counts.
      bool found = false;
      for (const fs::path& place : places) {
        std::error_code missing;
        const fs::path path = fs::canonical(place / name, missing);
        const std::optional<std::string> contents = missing ? std::nullopt : read_file(path);
        if (!contents) continue;
        found = true;
        files += text("{}\n", (place / name).string());
        if (!seen.insert(path).second) continue;
        files.append(text("{} {}\n", contents->size(), path.string())).append(*contents);
        unread.emplace_back(SourceFacts(*contents), (place / name).parent_path());
      }
      is_repeatable = is_repeatable && found;
    }
  }
}

bool binary_may_print(std::string_view binary) {
  // In SPIR-V, printf is a number.
  return mentions_printf(binary) || contains(binary, "\x03\x02\x23\x07");
}

}  // namespace calrun::shim::opencl
