#pragma once

// These tests use only the OpenCL API. They run on the bare driver, which is the oracle, and then through calrun by
// each route. Suites named Forwarded* are left out of the bare run: they show what calrun promises where the bare
// driver crashes, hangs or is silent.

#include <gtest/gtest.h>

#include <atomic>
#include <chrono>
#include <thread>

#include "protocol/opencl/info_readers.h"
#include "tests/opencl/support/compute.h"

// Where there is a `platform`.
#define EXTENSION_FUNCTION(name) reinterpret_cast<name##_fn>(clGetExtensionFunctionAddressForPlatform(platform, #name))

namespace calrun::test {

using opencl::info;
using opencl::info_array;
using opencl::info_string;

struct ApiTest : ::testing::Test, Compute {
  bool has_extension(const char* name) const {
    return info_string(clGetDeviceInfo, device, CL_DEVICE_EXTENSIONS).append(" ").find(name) != std::string::npos;
  }
  bool is_pocl() const { return info_string(clGetPlatformInfo, platform, CL_PLATFORM_NAME).starts_with("Portable"); }
  bool is_pocl_6() const {
    return info_string(clGetPlatformInfo, platform, CL_PLATFORM_VERSION).find("PoCL 6.") != std::string::npos;
  }
  // PoCL withholds it from a program that was linked with options.
  cl_kernel make_kernel_without_argument_info(const char* name, const char* source) {
    cl_program part = make_program(source);
    ok(clCompileProgram(part, 0, nullptr, nullptr, 0, nullptr, nullptr, nullptr, nullptr));
    cl_program linked = clLinkProgram(context, 0, nullptr, "-w", 1, &part, nullptr, nullptr, nullptr);
    cl_kernel kernel = kernel_of(keep(linked, clReleaseProgram), name);
    EXPECT_EQ(clGetKernelArgInfo(kernel, 0, CL_KERNEL_ARG_NAME, 0, nullptr, nullptr), CL_KERNEL_ARG_INFO_NOT_AVAILABLE);
    return kernel;
  }
};

// Large enough to go through staging in more chunks than there are slots, and not a multiple of a chunk.
inline constexpr size_t kManyInts = (size_t{5} << 20) + 12345;

inline size_t bytes_in(const std::vector<int>& values) { return values.size() * sizeof(int); }

inline cl_int status_of(cl_event event) {
  return info<cl_int>(clGetEventInfo, event, CL_EVENT_COMMAND_EXECUTION_STATUS);
}

// The limit only turns a hang into a failure.
template <class Condition>
bool eventually(const Condition& condition) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(30);
  while (!condition()) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    std::this_thread::yield();
  }
  return true;
}

}  // namespace calrun::test
