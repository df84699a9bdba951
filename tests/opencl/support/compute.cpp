#include "tests/opencl/support/compute.h"

#include <dlfcn.h>

#include <filesystem>
#include <fstream>
#include <numeric>
#include <stdexcept>

namespace calrun::test {

const char* const kKernels = R"(
kernel void add(global int* data, int amount) { data[get_global_id(0)] += amount; }
kernel void spin(volatile global int* data, int rounds) { for (int i = 0; i < rounds; ++i) data[0] += 1; }
)";

void ok(cl_int status, const char* file, int line) {
  if (status == CL_SUCCESS) return;
  throw std::runtime_error(std::string(file) + ":" + std::to_string(line) + ": error " + std::to_string(status));
}

Compute::Compute(cl_command_queue_properties properties) {
  ok(clGetPlatformIDs(1, &platform, nullptr));
  ok(clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 1, &device, nullptr));
  cl_int status = CL_SUCCESS;
  context = clCreateContext(nullptr, 1, &device, nullptr, nullptr, &status);
  ok(status);
  keep(context, clReleaseContext);
  queue = make_queue(properties);
}

Compute::~Compute() {
  while (!kept_.empty()) kept_.pop_back();
}

cl_command_queue Compute::make_queue(cl_command_queue_properties properties) {
  cl_int status = CL_SUCCESS;
  cl_command_queue made = clCreateCommandQueue(context, device, properties, &status);
  ok(status);
  return keep(made, clReleaseCommandQueue);
}

cl_mem Compute::make_buffer(size_t size, cl_mem_flags flags, void* host) {
  cl_int status = CL_SUCCESS;
  cl_mem made = clCreateBuffer(context, flags, size, host, &status);
  ok(status);
  return keep(made, clReleaseMemObject);
}

cl_mem Compute::make_buffer(std::vector<int> values, cl_mem_flags flags) {
  return make_buffer(values.size() * sizeof(int), flags | CL_MEM_COPY_HOST_PTR, values.data());
}

cl_program Compute::make_program(const std::string& source) {
  cl_int status = CL_SUCCESS;
  const char* text = source.c_str();
  cl_program made = clCreateProgramWithSource(context, 1, &text, nullptr, &status);
  ok(status);
  return keep(made, clReleaseProgram);
}

cl_kernel Compute::make_kernel(const char* name, const std::string& source, const char* options) {
  cl_program program = make_program(source);
  ok(clBuildProgram(program, 0, nullptr, options, nullptr, nullptr));
  return kernel_of(program, name);
}

cl_kernel Compute::kernel_of(cl_program program, const char* name) {
  cl_int status = CL_SUCCESS;
  cl_kernel made = clCreateKernel(program, name, &status);
  ok(status);
  return keep(made, clReleaseKernel);
}

cl_program Compute::reload_from_binary(cl_kernel kernel) {
  cl_program built = nullptr;
  ok(clGetKernelInfo(kernel, CL_KERNEL_PROGRAM, sizeof(cl_program), &built, nullptr));
  size_t size = 0;
  ok(clGetProgramInfo(built, CL_PROGRAM_BINARY_SIZES, sizeof size, &size, nullptr));
  std::vector<unsigned char> binary(size);
  const unsigned char* start = binary.data();
  ok(clGetProgramInfo(built, CL_PROGRAM_BINARIES, sizeof start, &start, nullptr));
  cl_int status = CL_INVALID_BINARY;
  cl_program loaded = clCreateProgramWithBinary(context, 1, &device, &size, &start, &status, nullptr);
  ok(status);
  ok(clBuildProgram(keep(loaded, clReleaseProgram), 0, nullptr, "", nullptr, nullptr));
  return loaded;
}

cl_event Compute::make_user_event() {
  cl_int status = CL_SUCCESS;
  cl_event made = clCreateUserEvent(context, &status);
  ok(status);
  return keep(made, clReleaseEvent);
}

cl_event* Compute::new_event() {
  const std::shared_ptr<cl_event> slot(new cl_event(), [](cl_event* event) {
    if (*event != nullptr) clReleaseEvent(*event);
    delete event;
  });
  kept_.push_back(slot);
  return slot.get();
}

cl_int Compute::launch(cl_kernel kernel, size_t items, cl_event* event, cl_event after) const {
  return clEnqueueNDRangeKernel(queue, kernel, 1, nullptr, &items, nullptr, after != nullptr ? 1 : 0,
                                after != nullptr ? &after : nullptr, event);
}

std::vector<int> Compute::read(cl_mem buffer, size_t count) const {
  std::vector<int> values(count);
  ok(clEnqueueReadBuffer(queue, buffer, CL_TRUE, 0, count * sizeof(int), values.data(), 0, nullptr, nullptr));
  return values;
}

std::vector<int> pattern(size_t count, int seed) {
  std::vector<int> values(count);
  std::iota(values.begin(), values.end(), seed);
  return values;
}

bool has_vendor_driver_loaded() {
  for (const auto& registration : std::filesystem::directory_iterator("/etc/OpenCL/vendors")) {
    std::string library;
    std::getline(std::ifstream(registration.path()), library);
    if (!library.empty() && dlopen(library.c_str(), RTLD_LAZY | RTLD_NOLOAD) != nullptr) return true;
  }
  return false;
}

}  // namespace calrun::test
