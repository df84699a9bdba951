#pragma once

// What can be told about a program without compiling it.

#include <string>
#include <string_view>
#include <vector>

namespace calrun::shim::opencl {

// One piece of OpenCL C. It errs towards more: comments and dead branches count as code.
struct SourceFacts {
  SourceFacts() = default;
  explicit SourceFacts(std::string_view source);

  std::vector<std::string> includes;
  // It includes a file whose name only the preprocessor knows.
  bool has_hidden_includes = false;
  bool uses_the_clock = false;
  bool may_print = false;
};

// A source together with all that a build would read from this process's directory.
struct BuildInputs {
  BuildInputs(const SourceFacts& source, std::string_view options);

  // The path and text of each file that the build could include.
  std::string files;
  // Whether source, options and `files` decide the result.
  bool is_repeatable = true;
  bool may_print = false;
};

bool binary_may_print(std::string_view binary);

}  // namespace calrun::shim::opencl
