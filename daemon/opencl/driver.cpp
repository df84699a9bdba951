#include "daemon/opencl/driver.h"

#include <map>

#include "daemon/worker/driver_library.h"
#include "protocol/log.h"

namespace calrun::worker::opencl {
namespace {

Driver load_driver() {
  Driver loaded;
  void* loader = dlopen("libOpenCL.so.1", RTLD_NOW | RTLD_LOCAL);
  if (loader == nullptr) {
    log::info("no OpenCL loader: {}", dlerror());
    return loaded;
  }
  find_functions(loaded, loader);
  return loaded;
}

struct Loaded {
  Driver functions = load_driver();
  std::map<std::string, cl_platform_id> extension_owners;
};

Loaded& loaded() {
  static Loaded instance;
  return instance;
}

}  // namespace

const Driver& driver() { return loaded().functions; }

void adopt_extensions_of(cl_platform_id platform, bool with_command_buffers) {
  loaded().functions.for_each_extension([&]<class Pointer>(Pointer& function, const std::string& name) {
    const bool is_of_command_buffers = name.starts_with("clCommand") || name.find("CommandBuffer") != std::string::npos;
    if (is_of_command_buffers && !with_command_buffers) return;
    void* found = driver().clGetExtensionFunctionAddressForPlatform(platform, name.c_str());
    if (found != nullptr && loaded().extension_owners.try_emplace(name, platform).second)
      function = reinterpret_cast<Pointer>(found);
  });
}

bool serves_extension_function(cl_platform_id platform, const std::string& name) {
  // These two go through the core calls that they became.
  if (name == "clCreateProgramWithILKHR" || name == "clCreateCommandQueueWithPropertiesKHR")
    return driver().clGetExtensionFunctionAddressForPlatform(platform, name.c_str()) != nullptr;
  const auto owner = loaded().extension_owners.find(name);
  return owner != loaded().extension_owners.end() && owner->second == platform;
}

cl_int status_of(cl_event event) {
  cl_int status = CL_QUEUED;
  const cl_int error =
      driver().clGetEventInfo(event, CL_EVENT_COMMAND_EXECUTION_STATUS, sizeof status, &status, nullptr);
  return error == CL_SUCCESS ? status : error;
}

}  // namespace calrun::worker::opencl
