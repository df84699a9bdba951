#pragma once

// Reads from a SPIR-V module what OpenCL cannot tell, and rewrites what PoCL cannot run.

#include <optional>
#include <set>
#include <stdexcept>

#include "tests/level_zero/driver/core.h"

namespace calrun::ze_test {

// Its text is for the build log.
struct BuildError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

using Triple = std::array<uint32_t, 3>;

struct Parameter {
  enum Kind : uint8_t { kValue, kPointer, kLocal, kImage, kSampler } kind;
  size_t size = sizeof(void*);
};

struct Signature {
  std::string name;
  std::vector<Parameter> parameters{};
  Triple required_group{};
  uint32_t required_subgroup = 0;
  std::string attributes{};
  uint32_t local_memory = 0;
};

// At program scope, in global memory.
struct Variable {
  uint32_t id;
  std::string name;
  bool imported;
  size_t alignment;
  std::string initial_value;
};

struct Spirv {
  // The module, with the given constants as its defaults.
  std::string code;
  std::vector<Signature> kernels;
  std::vector<Variable> variables;
  std::set<std::string> imports;
  std::set<std::string> exports;
};

Spirv read_spirv(std::string_view code, const ze_module_constants_t* constants);
// DPC++ reads one axis of a built-in vector through a cast pointer, which crashes llvm-spirv 15.
std::string load_builtins_whole(const std::string& code);
// Replaces variables, by id, with constant addresses. PoCL 3.1 would give each kernel its own copy of them.
std::string place_variables(const std::string& code, const std::map<uint32_t, const void*>& addresses);

}  // namespace calrun::ze_test
