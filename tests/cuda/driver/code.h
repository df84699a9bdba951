#pragma once

#include <set>
#include <span>
#include <string_view>

#include "tests/cuda/driver/core.h"

namespace calrun::test_driver {

constexpr int kArchitecture = 90;

struct Parameter {
  bool operator==(const Parameter&) const = default;

  size_t offset;
  size_t size;
};
using Parameters = std::vector<Parameter>;

inline size_t size_of(const Parameters& parameters) {
  return parameters.empty() ? 0 : parameters.back().offset + parameters.back().size;
}

struct Variable {
  size_t size = 0;
  bool managed = false;
  // Zeros follow it.
  std::string initial_value;
};

// All that the driver reads from an image: what it declares. The twins of those names supply the behaviour.
struct Code {
  std::map<std::string, Parameters> kernels;
  std::set<std::string> functions;
  std::map<std::string, Variable> variables;
  std::set<std::string> imports;
};

// The options of a load or a link. The arrays are the program's, and results are written to them.
class Jit {
 public:
  Jit(unsigned count, const CUjit_option* options, void** values);

  void inform(const std::string& line);
  [[noreturn]] void refuse(CUresult code, const std::string& line);

 private:
  struct Log {
    void add(const std::string& line);

    char* buffer = nullptr;
    void** size = nullptr;
    size_t capacity = 0;
    std::string text;
  };

  Log info_;
  Log errors_;
  bool verbose_ = false;
};

enum class ImageKind { kFatbin, kCubin, kPtx };

template <typename T>
T read_as(const void* image, size_t offset = 0) {
  T value;
  memcpy(&value, static_cast<const char*>(image) + offset, sizeof(value));
  return value;
}

ImageKind kind_of_image(const void* image);
// Reads a fatbin (with or without its wrapper), a cubin or PTX.
Code read_image(const void* image, Jit& jit);
Code read_ptx(std::string_view text, Jit& jit);
Code read_cubin(const char* image);
// A cubin with the declarations and no instructions.
std::string write_cubin(const Code& code);
// Empty if the driver provides all that the code imports.
std::string first_unresolved(const Code& code);
bool can_run(int architecture, ImageKind kind);
std::string read_file(const char* path);

struct Twin {
  Parameters parameters;
  // Runs one thread.
  std::function<void(const std::byte* arguments)> run;
};

struct TwinVariable {
  // Kernels name the variable by this address, and reach their own module's copy.
  const void* initial_value;
  size_t size;
  bool managed;
};

// Whether kernels and variables that have no twin are accepted.
inline bool accepts_foreign_code() { return setting("CAL_TEST_CUDA_FOREIGN") == "1"; }

// Null if the test kernels have none of that name. Foreign code may use the name too, so there the layout must agree.
const Twin* find_twin(const std::string& name, const Parameters& parameters);
const TwinVariable* find_twin_variable(const std::string& name, const Variable& variable);

}  // namespace calrun::test_driver
