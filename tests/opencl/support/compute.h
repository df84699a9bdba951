#pragma once

// Just enough scaffolding for test programs to be ordinary OpenCL programs.

#include <memory>
#include <string>
#include <vector>

#include "protocol/opencl/api.h"

namespace calrun::test {

// Throws, naming the line and the code.
void ok(cl_int status, const char* file = __builtin_FILE(), int line = __builtin_LINE());

// `add(data, amount)` adds to each int, and `spin(data, rounds)` takes its time.
extern const char* const kKernels;

// A context and a queue on the first device. It releases whatever was made through it.
class Compute {
 public:
  explicit Compute(cl_command_queue_properties properties = 0);
  Compute(const Compute&) = delete;
  Compute& operator=(const Compute&) = delete;
  ~Compute();

  cl_command_queue make_queue(cl_command_queue_properties properties = 0);
  cl_mem make_buffer(size_t size, cl_mem_flags flags = CL_MEM_READ_WRITE, void* host = nullptr);
  cl_mem make_buffer(std::vector<int> values, cl_mem_flags flags = CL_MEM_READ_WRITE);
  cl_program make_program(const std::string& source);
  cl_kernel make_kernel(const char* name, const std::string& source = kKernels, const char* options = nullptr);
  cl_kernel kernel_of(cl_program program, const char* name);
  // The kernel's program, made anew from its binary and built.
  cl_program reload_from_binary(cl_kernel kernel);
  cl_event make_user_event();
  // Where a call may put its event.
  cl_event* new_event();

  template <class... Arguments>
  void set_arguments(cl_kernel kernel, const Arguments&... arguments) {
    cl_uint index = 0;
    (ok(clSetKernelArg(kernel, index++, sizeof(Arguments), &arguments)), ...);
  }
  cl_int launch(cl_kernel kernel, size_t items, cl_event* event = nullptr, cl_event after = nullptr) const;
  std::vector<int> read(cl_mem buffer, size_t count) const;

  template <class Handle>
  Handle keep(Handle handle, cl_int (*release)(Handle)) {
    kept_.emplace_back(handle, [release](Handle kept) { release(kept); });
    return handle;
  }

  cl_platform_id platform = nullptr;
  cl_device_id device = nullptr;
  cl_context context = nullptr;
  cl_command_queue queue = nullptr;

 private:
  std::vector<std::shared_ptr<void>> kept_;
};

// `count` values that differ from one another and by `seed`.
std::vector<int> pattern(size_t count, int seed = 0);

// Whether one of the system's OpenCL drivers is mapped into this process.
bool has_vendor_driver_loaded();

}  // namespace calrun::test
