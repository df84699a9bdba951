#pragma once

// The OpenCL CPU device that runs the kernels. It is loaded on first use, and needs no lock.

#define CL_TARGET_OPENCL_VERSION 300
#include <CL/cl_icd.h>

#include "tests/level_zero/driver/spirv.h"

namespace calrun::ze_test {

template <typename Handle>
using Shared = std::shared_ptr<std::remove_pointer_t<Handle>>;

// The first module is the program, and the others supply its imports. Both throw BuildError.
std::string translate(const std::vector<std::string>& modules);
Shared<cl_program> build_program(const std::vector<std::string>& modules);

Shared<cl_mem> wrap_image(const cl_image_format& format, const cl_image_desc& desc, void* pixels);
Shared<cl_sampler> make_sampler(bool normalised, cl_addressing_mode addressing, cl_filter_mode filter);

struct Argument {
  Parameter parameter;
  // Empty for local memory, whose size is the parameter's.
  std::string bytes;
};

class Executable {
 public:
  Executable(const Shared<cl_program>& program, const std::string& name);

  // Returns when the kernel has finished.
  void run(const std::vector<Argument>& arguments, const Triple& groups, const Triple& group_size,
           const Triple& offset);

 private:
  Shared<cl_kernel> kernel_;
  std::mutex arguments_lock_;
};

}  // namespace calrun::ze_test
