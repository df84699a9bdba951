#include "tests/level_zero/driver/opencl.h"

#include <dlfcn.h>

namespace calrun::ze_test {
namespace {

// The vendor's library is used without the ICD loader, which would start other drivers and may be calrun's own.
struct Runtime {
  Runtime() {
    const std::string name = setting("CAL_TEST_ZE_OPENCL", "libpocl.so.2");
    void* library = dlopen(name.c_str(), RTLD_NOW | RTLD_LOCAL);
    if (!library) throw BuildError(dlerror());
    const auto find = reinterpret_cast<void* (*)(const char*)>(dlsym(library, "clGetExtensionFunctionAddress"));
    const auto list = reinterpret_cast<clIcdGetPlatformIDsKHR_fn>(find ? find("clIcdGetPlatformIDsKHR") : nullptr);
    cl_platform_id platform = nullptr;
    if (!list || list(1, &platform, nullptr) != CL_SUCCESS) throw BuildError(name + " has no OpenCL platform.");
    api = *reinterpret_cast<const cl_icd_dispatch**>(platform);
    if (api->clGetDeviceIDs(platform, CL_DEVICE_TYPE_CPU, 1, &device, nullptr) == CL_SUCCESS) {
      context = api->clCreateContext(nullptr, 1, &device, nullptr, nullptr, nullptr);
    }
    if (!context) throw BuildError(name + " has no CPU device.");
    std::array<char, 1024> languages{};
    api->clGetDeviceInfo(device, CL_DEVICE_IL_VERSION, languages.size() - 1, languages.data(), nullptr);
    takes_spirv = strstr(languages.data(), "SPIR-V") != nullptr;
  }

  const cl_icd_dispatch* api = nullptr;
  cl_device_id device = nullptr;
  cl_context context = nullptr;
  bool takes_spirv = false;
};

void check_opencl(cl_int status, const char* what) {
  if (status != CL_SUCCESS) throw BuildError(std::string("OpenCL could not ") + what + ": " + std::to_string(status));
}

template <typename T, typename Release>
std::shared_ptr<T> own(T* object, Release release, const cl_int& status, const char* what) {
  check_opencl(status, what);
  return {object, release};
}

void check_build(cl_int status, cl_program program) {
  if (status == CL_SUCCESS) return;
  const Runtime& cl = the<Runtime>();
  size_t size = 0;
  cl.api->clGetProgramBuildInfo(program, cl.device, CL_PROGRAM_BUILD_LOG, 0, nullptr, &size);
  std::string log(size, '\0');
  cl.api->clGetProgramBuildInfo(program, cl.device, CL_PROGRAM_BUILD_LOG, size, log.data(), nullptr);
  throw BuildError("OpenCL could not build the module: " + std::to_string(status) + "\n" + log);
}

Shared<cl_program> build_directly(const std::vector<std::string>& modules) {
  const Runtime& cl = the<Runtime>();
  cl_int status = CL_SUCCESS;
  std::vector<Shared<cl_program>> parts;
  std::vector<cl_program> handles;
  for (const std::string& module : modules) {
    cl_program part = cl.api->clCreateProgramWithIL(cl.context, module.data(), module.size(), &status);
    parts.push_back(own(part, cl.api->clReleaseProgram, status, "read the SPIR-V"));
    handles.push_back(part);
    if (modules.size() == 1) {
      check_build(cl.api->clBuildProgram(part, 0, nullptr, "", nullptr, nullptr), part);
      return parts[0];
    }
    check_build(cl.api->clCompileProgram(part, 0, nullptr, "", 0, nullptr, nullptr, nullptr, nullptr), part);
  }
  return own(
      cl.api->clLinkProgram(cl.context, 0, nullptr, "", handles.size(), handles.data(), nullptr, nullptr, &status),
      cl.api->clReleaseProgram, status, "link the modules");
}

}  // namespace

Shared<cl_program> build_program(const std::vector<std::string>& modules) {
  const Runtime& cl = the<Runtime>();
  if (cl.takes_spirv) return build_directly(modules);
  const std::string spir = translate(modules);
  const size_t size = spir.size();
  const auto* bytes = reinterpret_cast<const unsigned char*>(spir.data());
  cl_int status = CL_SUCCESS;
  auto program = own(cl.api->clCreateProgramWithBinary(cl.context, 1, &cl.device, &size, &bytes, nullptr, &status),
                     cl.api->clReleaseProgram, status, "read the SPIR");
  check_build(cl.api->clBuildProgram(program.get(), 0, nullptr, "-x spir -spir-std=1.2", nullptr, nullptr),
              program.get());
  return program;
}

Shared<cl_mem> wrap_image(const cl_image_format& format, const cl_image_desc& desc, void* pixels) {
  const Runtime& cl = the<Runtime>();
  cl_int status = CL_SUCCESS;
  cl_mem image =
      cl.api->clCreateImage(cl.context, CL_MEM_READ_WRITE | CL_MEM_USE_HOST_PTR, &format, &desc, pixels, &status);
  require(status == CL_SUCCESS, ZE_RESULT_ERROR_UNSUPPORTED_IMAGE_FORMAT);
  return {image, cl.api->clReleaseMemObject};
}

Shared<cl_sampler> make_sampler(bool normalised, cl_addressing_mode addressing, cl_filter_mode filter) {
  const Runtime& cl = the<Runtime>();
  cl_int status = CL_SUCCESS;
  return own(cl.api->clCreateSampler(cl.context, normalised, addressing, filter, &status), cl.api->clReleaseSampler,
             status, "create a sampler");
}

Executable::Executable(const Shared<cl_program>& program, const std::string& name) {
  const Runtime& cl = the<Runtime>();
  cl_int status = CL_SUCCESS;
  kernel_ = own(cl.api->clCreateKernel(program.get(), name.c_str(), &status), cl.api->clReleaseKernel, status,
                "create a kernel");
}

void Executable::run(const std::vector<Argument>& arguments, const Triple& groups, const Triple& group_size,
                     const Triple& offset) {
  const Runtime& cl = the<Runtime>();
  cl_int status = CL_SUCCESS;
  thread_local const auto queue = own(cl.api->clCreateCommandQueue(cl.context, cl.device, 0, &status),
                                      cl.api->clReleaseCommandQueue, status, "create a queue");
  std::array<size_t, 3> start{}, global{}, local{};
  for (size_t axis = 0; axis < 3; ++axis) {
    start[axis] = offset[axis];
    local[axis] = group_size[axis];
    global[axis] = local[axis] * groups[axis];
    if (global[axis] == 0) return;
  }
  {
    const std::lock_guard lock(arguments_lock_);
    for (cl_uint i = 0; i < arguments.size(); ++i) {
      const auto& [parameter, bytes] = arguments[i];
      void* pointer = nullptr;
      if (parameter.kind == Parameter::kPointer) memcpy(&pointer, bytes.data(), sizeof pointer);
      // On a CPU device any address will do for shared virtual memory.
      check_opencl(
          pointer ? cl.api->clSetKernelArgSVMPointer(kernel_.get(), i, pointer)
                  : cl.api->clSetKernelArg(kernel_.get(), i, parameter.size, bytes.empty() ? nullptr : bytes.data()),
          "set an argument");
    }
    check_opencl(cl.api->clEnqueueNDRangeKernel(queue.get(), kernel_.get(), 3, start.data(), global.data(),
                                                local.data(), 0, nullptr, nullptr),
                 "launch a kernel");
  }
  check_opencl(cl.api->clFinish(queue.get()), "finish a kernel");
}

}  // namespace calrun::ze_test
