#pragma once

// What can be told about OpenCL C without compiling it. Where only a preprocessor could tell, it errs towards more.

#include <set>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace calrun::shim::opencl {

// A program's source, a header, or the macros among a build's options.
struct SourceText {
  explicit SourceText(std::string_view source);

  // Without comments and line splices.
  std::string code;
  std::vector<std::string> includes;
  // It includes a file whose name only the preprocessor knows.
  bool has_hidden_includes = false;
  bool uses_the_clock = false;
};

// Which kernels of a program may print.
struct Printing {
  bool covers(const std::string& kernel) const { return is_possible && !quiet_kernels.contains(kernel); }

  bool is_possible = false;
  std::set<std::string> quiet_kernels = {};
};

// These take all the texts of one build.
Printing printing_of(std::span<const SourceText> texts);
// Outside the constant address space, and so only from OpenCL C 2.0 on.
bool may_declare_variables(std::span<const SourceText> texts);

// Roughly how many tokens the compiler gets.
double expanded_size_of(std::span<const SourceText> texts);
// Of a driver's binary, or of SPIR-V.
Printing printing_of_binary(std::string_view binary);

}  // namespace calrun::shim::opencl
