#pragma once

#include "tests/level_zero/driver/memory.h"
#include "tests/level_zero/driver/opencl.h"

namespace calrun::ze_test {

// One SPIR-V input of a module.
struct Unit {
  Spirv spirv;
  // The variables that it defines, by id.
  std::map<uint32_t, std::shared_ptr<Allocation>> storage;
  bool linked = false;
  // Once it is linked, and if it has kernels: their code, and the variables that they may reach.
  Shared<cl_program> program;
  std::vector<Use> variables;
};

struct Module : ObjectWith<ze_module_handle_t> {
  std::shared_ptr<Context> context;
  const Device* device = nullptr;
  std::vector<std::shared_ptr<Unit>> units;
  int kernels = 0;
};

}  // namespace calrun::ze_test
