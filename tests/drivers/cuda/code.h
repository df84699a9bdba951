#pragma once

#include <set>
#include <span>
#include <string_view>

#include "tests/drivers/cuda/core.h"

namespace calrun::test_driver {

constexpr int kArchitecture = 90;

// All that the driver reads from an image: its names. The twins of those names supply the rest.
struct Code {
  std::set<std::string> kernels;
  std::set<std::string> functions;
  std::set<std::string> variables;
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

ImageKind kind_of_image(const void* image);
// Reads a fatbin (with or without its wrapper), a cubin or PTX.
Code read_image(const void* image, Jit& jit);
Code read_ptx(std::string_view text, Jit& jit);
// A cubin with a symbol table and nothing else.
std::string write_cubin(const Code& code);
// Empty if the driver provides all that the code imports.
std::string first_unresolved(const Code& code);
bool can_run(int architecture, ImageKind kind);
std::string read_file(const char* path);

struct Parameter {
  size_t offset;
  size_t size;
};

struct Twin {
  size_t parameters_size() const { return parameters.empty() ? 0 : parameters.back().offset + parameters.back().size; }

  std::vector<Parameter> parameters;
  // Runs one thread.
  std::function<void(const std::byte* arguments)> run;
};

struct TwinVariable {
  // Kernels name the variable by this address, and reach their own module's copy.
  const void* initial_value;
  size_t size;
  bool managed;
};

// Null if the test kernels have none of that name.
const Twin* find_twin(const std::string& name);
const TwinVariable* find_twin_variable(const std::string& name);

}  // namespace calrun::test_driver
