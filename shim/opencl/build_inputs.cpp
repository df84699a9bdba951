#include "shim/opencl/build_inputs.h"

#include <algorithm>
#include <array>
#include <filesystem>

#include "protocol/base/files.h"
#include "protocol/base/text.h"

namespace calrun::shim::opencl {
namespace {

namespace fs = std::filesystem;
using calrun::opencl::BuildFiles;

// Quotes keep spaces within a word, and stay in it.
std::vector<std::string> words_of(std::string_view options) {
  std::vector<std::string> words(1);
  bool is_quoted = false;
  for (const char letter : options) {
    is_quoted = is_quoted != (letter == '"');
    const std::string& last = words.back();
    if (is_quoted || !trim({&letter, 1}).empty()) {
      words.back() += letter;
    } else if (!last.empty() && last != "-I" && last != "-D" && last != "-U") {
      words.emplace_back();
    }
  }
  std::erase(words, "");
  return words;
}

struct Options {
  Options(std::string_view given, const fs::path& directory) : include_directories{directory} {
    static constexpr auto kHarmless = std::to_array<const char*>({"-[DUI]*", "-cl-*", "-[wg]", "-W[!p]*", "-O?"});
    for (std::string word : words_of(given)) {
      may_name_files = may_name_files || !matches_any(kHarmless, word);
      if (word.starts_with("-D")) {
        std::string macro = word.substr(2) + (word.find('=') == std::string::npos ? "=1" : "");
        macros += text("#define {}\n", macro.replace(macro.find('='), 1, " "));
      } else if (word.starts_with("-I")) {
        std::string name = word.substr(2);
        std::erase(name, '"');
        const fs::path& path = include_directories.emplace_back(directory / name);
        const std::string relative = path.lexically_normal().lexically_relative(directory).string();
        if (name.starts_with('/'))
          word = relative.find(' ') == std::string::npos ? "-I" + relative : text("-I\"{}\"", relative);
      }
      allows_variables = allows_variables || (word.starts_with("-cl-std=") && !word.starts_with("-cl-std=CL1"));
      for_copy += word + " ";
    }
  }

  std::vector<fs::path> include_directories;
  std::string macros;
  // With no absolute directory.
  std::string for_copy;
  bool may_name_files = false;
  bool allows_variables = false;
};

// Whatever looks like an absolute path in these, and what is mounted below.
std::set<std::string> places_among(std::set<std::string> places, const std::string& words) {
  for (const std::string& word : split(words, " \t\n\"<>=,()")) {
    const size_t start = word.starts_with('-') ? word.find('/') : 0;
    if (start != std::string::npos && word.size() > start + 1 && word[start] == '/') places.insert(word.substr(start));
  }
  std::set<std::string> all = places;
  for (const std::string& line : split(read_file("/proc/self/mounts").value_or(""), "\n")) {
    const std::string point = split(line, " ").at(1);
    const auto is_above = [&](const std::string& place) {
      return point.starts_with((fs::path(place) / "").lexically_normal().string());
    };
    if (std::ranges::any_of(places, is_above)) all.insert(point);
  }
  return all;
}

}  // namespace

BuildInputs::BuildInputs(std::vector<SourceText> sources, std::string_view given_options) {
  std::error_code deleted;
  const fs::path directory = files.directory = fs::current_path(deleted);
  if (sources.empty()) return;
  const Options options(given_options, directory);
  sources.emplace_back(options.macros);

  std::vector<fs::path> homes(sources.size(), directory);
  std::set<std::string> tried;
  std::set<fs::path> read;
  std::set<std::string> places(options.include_directories.begin(), options.include_directories.end());
  bool is_complete = !options.may_name_files;
  bool has_absolute_name = false;
  files.is_repeatable = true;
  for (size_t next = 0; next < sources.size(); ++next) {
    is_complete = is_complete && !sources[next].has_hidden_includes;
    files.is_repeatable = files.is_repeatable && !sources[next].uses_the_clock;
    std::vector<fs::path> searched = options.include_directories;
    searched.push_back(homes[next]);
    for (const std::string& name : std::vector(sources[next].includes)) {
      // Compilers differ in where they look first, so every candidate counts.
      for (const fs::path& place : searched) {
        const fs::path path = place / name;
        if (!tried.insert(path).second) continue;
        const auto& contents = files.files.emplace_back(BuildFiles::File{path, BuildFiles::contents_of(path)}).contents;
        std::error_code missing;
        if (!contents || !read.insert(fs::canonical(path, missing)).second) continue;
        sources.emplace_back(*contents);
        homes.push_back(path.parent_path());
      }
      if (name.starts_with('/')) places.insert(fs::path(name).parent_path());
      has_absolute_name = has_absolute_name || name.starts_with('/');
    }
  }

  files.is_repeatable = files.is_repeatable && is_complete;
  if (is_complete && !has_absolute_name) {
    files.options_for_copy = options.for_copy;
  } else {
    std::string words(given_options);
    for (const SourceText& source : sources) words += " " + source.code;
    for (const std::string& place : places_among(places, words))
      files.places.push_back({place, BuildFiles::identity_of(place)});
  }
  files.may_have_variables = options.allows_variables && (!is_complete || may_declare_variables(sources));
  // Seconds of a compiler's time.
  constexpr double kManyTokens = 50'000;
  files.may_take_long = expanded_size_of(sources) > kManyTokens;
  printing = is_complete ? printing_of(sources) : Printing{true};
}

}  // namespace calrun::shim::opencl
