#pragma once

#include "tests/cuda/driver/code.h"
#include "tests/cuda/driver/memory.h"
#include "tests/cuda/driver/streams.h"

namespace calrun::test_driver {

// Only those that the program has set.
using FunctionAttributes = std::map<CUfunction_attribute, int>;
using Variables = std::map<std::string, std::shared_ptr<Region>>;

struct Module;
struct Library;

struct Kernel : ObjectWith<CUkernel> {
  std::string name;
  Library* library = nullptr;
  std::map<CUdevice, FunctionAttributes> attributes;
};

struct Function : ObjectWith<CUfunction> {
  int attribute(CUfunction_attribute which) const;

  std::string name;
  // Good while the function is live.
  Module* module = nullptr;
  // If it came from a library.
  std::shared_ptr<Kernel> kernel;
  FunctionAttributes attributes;
  bool loaded = false;
};

struct Module : ObjectWith<CUmodule> {
  void retire() override;

  Code code;
  bool from_library = false;
  std::map<std::string, std::shared_ptr<Function>> functions;
  Variables variables;
};

struct Library : ObjectWith<CUlibrary> {
  void retire() override;
  Module& module_in(Context& context);

  Code code;
  std::map<std::string, std::shared_ptr<Kernel>> kernels;
  // Shared by its modules in all contexts.
  Variables managed_variables;
  std::map<Context*, std::shared_ptr<Module>> modules;
};

// Also takes a CUkernel, which it loads in the given context, or else the current one.
std::shared_ptr<Function> function_or_kernel(CUfunction handle, Context* context = nullptr);
// Throws for a kernel that has no twin, unless foreign code is accepted.
const Parameters& parameters_of(const Code& code, const std::string& name);
bool is_block_shape(size_t x, size_t y, size_t z);
int resident_blocks(const Function& function, int threads, size_t shared_size);

// Checks an attribute of a launch or of a kernel node, and keeps it.
void set_launch_attribute(Operation& operation, CUlaunchAttributeID id, const CUlaunchAttributeValue& value);
// Runs every thread of the grid, one after another.
void run_grid(const Function& function, const CUDA_KERNEL_NODE_PARAMS_v3& launch, const std::byte* arguments);

// What kernels reach beyond memory. They take the lock.
float fetch_texel(Window& window, CUtexObject texture, int index);
float sample_texture(Window& window, CUtexObject texture, float x, float y);
std::byte* surface_element(Window& window, CUsurfObject surface, size_t x_bytes, size_t y, size_t size);
void set_condition_value(CUgraphConditionalHandle handle, unsigned value);

}  // namespace calrun::test_driver
