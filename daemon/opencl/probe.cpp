#include <array>

#include "daemon/cli/probe/probe.h"
#include "protocol/ipc/shared_memory.h"
#include "protocol/ipc/wire.h"
#include "protocol/opencl/api.h"

namespace calrun::probe {
namespace {

template <class Query, class Subject>
std::string words_about(Query* query, Subject subject, cl_uint what) {
  std::array<char, 1024> words{};
  query(subject, what, words.size() - 1, words.data(), nullptr);
  return words.data();
}

Bench set_up_opencl(void* library, cl_device_id device) {
  cl_int status = CL_SUCCESS;
  const auto made = [&](auto* object) {
    require_zero(status, "making an object");
    return object;
  };
  cl_context context = made(CALRUN_FUNCTION(clCreateContext)(nullptr, 1, &device, nullptr, nullptr, &status));
  cl_command_queue queue = made(CALRUN_FUNCTION(clCreateCommandQueue)(context, device, 0, &status));
  const char* source = "kernel void fill(global int* out, int value) { *out = value; }";
  cl_program program = made(CALRUN_FUNCTION(clCreateProgramWithSource)(context, 1, &source, nullptr, &status));
  CALRUN_CHECKED(clBuildProgram, program, 0, nullptr, nullptr, nullptr, nullptr);
  cl_kernel kernel = made(CALRUN_FUNCTION(clCreateKernel)(program, "fill", &status));
  cl_mem buffer =
      made(CALRUN_FUNCTION(clCreateBuffer)(context, CL_MEM_READ_WRITE, kTestInts * sizeof(int), nullptr, &status));
  CALRUN_CHECKED(clSetKernelArg, kernel, 0, sizeof(void*), &buffer);
  CALRUN_CHECKED(clSetKernelArg, kernel, 1, sizeof kAnswer, &kAnswer);
  return {[=](std::span<const int> data) {
            CALRUN_CHECKED(clEnqueueWriteBuffer, queue, buffer, CL_TRUE, 0, data.size_bytes(), data.data(), 0, nullptr,
                           nullptr);
          },
          [=](std::span<int> data) {
            CALRUN_CHECKED(clEnqueueReadBuffer, queue, buffer, CL_TRUE, 0, data.size_bytes(), data.data(), 0, nullptr,
                           nullptr);
          },
          [=] {
            const size_t items = 1;
            CALRUN_CHECKED(clEnqueueNDRangeKernel, queue, kernel, 1, nullptr, &items, nullptr, 0, nullptr, nullptr);
          },
          [=] { CALRUN_CHECKED(clFinish, queue); },
          [=](std::atomic<bool>& flag) {
            cl_event marker = nullptr;
            CALRUN_CHECKED(clEnqueueMarkerWithWaitList, queue, 0, nullptr, &marker);
            const auto set = [](cl_event /*event*/, cl_int /*status*/, void* given) {
              *static_cast<std::atomic<bool>*>(given) = true;
            };
            CALRUN_CHECKED(clSetEventCallback, marker, CL_COMPLETE, set, &flag);
            CALRUN_CHECKED(clFlush, queue);
          }};
}

std::vector<FoundDevice> find_opencl_devices(void* library) {
  std::array<cl_platform_id, 64> platforms{};
  CALRUN_CHECKED(clGetPlatformIDs, platforms.size() - 1, platforms.data(), nullptr);
  const auto ask_platform = CALRUN_FUNCTION(clGetPlatformInfo);
  const auto ask_device = CALRUN_FUNCTION(clGetDeviceInfo);
  std::vector<FoundDevice> found;
  for (const auto* platform = platforms.data(); *platform != nullptr; ++platform) {
    puts(text("driver: {}, {}", words_about(ask_platform, *platform, CL_PLATFORM_NAME),
              words_about(ask_platform, *platform, CL_PLATFORM_VERSION))
             .c_str());
    std::array<cl_device_id, 256> devices{};
    CALRUN_FUNCTION(clGetDeviceIDs)(*platform, CL_DEVICE_TYPE_ALL, devices.size() - 1, devices.data(), nullptr);
    for (const auto* device = devices.data(); *device != nullptr; ++device) {
      cl_device_type type = 0;
      cl_ulong memory = 0;
      CALRUN_CHECKED(clGetDeviceInfo, *device, CL_DEVICE_TYPE, sizeof type, &type, nullptr);
      CALRUN_CHECKED(clGetDeviceInfo, *device, CL_DEVICE_GLOBAL_MEM_SIZE, sizeof memory, &memory, nullptr);
      const bool is_gpu = (type & CL_DEVICE_TYPE_GPU) != 0;
      found.push_back({text("{}, {}, {}", words_about(ask_device, *device, CL_DEVICE_NAME), is_gpu ? "GPU" : "no GPU",
                            describe_bytes(memory)),
                       is_gpu, device == devices.data(),
                       [library, chosen = *device] { return set_up_opencl(library, chosen); }});
    }
  }
  return found;
}

void build_for_worker(void* library) {
  alarm(0);
  const SharedMemory file{Descriptor(STDIN_FILENO)};
  Reader order(file.bytes());
  const std::string_view name = order.get_text();
  const char* source = order.get_string();
  std::array<cl_platform_id, 64> platforms{};
  CALRUN_CHECKED(clGetPlatformIDs, platforms.size() - 1, platforms.data(), nullptr);
  for (const auto* platform = platforms.data(); *platform != nullptr; ++platform) {
    // The others would make a context on a GPU.
    if (!words_about(CALRUN_FUNCTION(clGetPlatformInfo), *platform, CL_PLATFORM_NAME).starts_with("Portable")) continue;
    std::array<cl_device_id, 256> devices{};
    CALRUN_FUNCTION(clGetDeviceIDs)(*platform, CL_DEVICE_TYPE_ALL, devices.size() - 1, devices.data(), nullptr);
    for (const auto* device = devices.data(); *device != nullptr; ++device) {
      if (words_about(CALRUN_FUNCTION(clGetDeviceInfo), *device, CL_DEVICE_NAME) != name) continue;
      cl_context context = CALRUN_FUNCTION(clCreateContext)(nullptr, 1, device, nullptr, nullptr, nullptr);
      cl_program program = CALRUN_FUNCTION(clCreateProgramWithSource)(context, 1, &source, nullptr, nullptr);
      CALRUN_FUNCTION(clBuildProgram)(program, 0, nullptr, order.get_string(), nullptr, nullptr);
      return;
    }
  }
}

}  // namespace

ApiProbe probe_of_opencl() { return {find_opencl_devices, nullptr, build_for_worker}; }

}  // namespace calrun::probe
