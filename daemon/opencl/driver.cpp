#include "daemon/opencl/driver.h"

#include "daemon/opencl/extensions.h"
#include "daemon/worker/driver_library.h"
#include "protocol/base/log.h"

namespace calrun::worker::opencl {
namespace {

Driver load_driver() {
  Driver loaded;
  void* loader = open_loader(kDescriptor);
  if (loader == nullptr) return loaded;
  find_functions(loaded, loader);
  route_extensions(loaded);
  return loaded;
}

}  // namespace

const Driver& driver() {
  static const Driver loaded = load_driver();
  return loaded;
}

cl_int status_of(cl_event event) {
  cl_int status = CL_QUEUED;
  const cl_int error =
      driver().clGetEventInfo(event, CL_EVENT_COMMAND_EXECUTION_STATUS, sizeof status, &status, nullptr);
  return error == CL_SUCCESS ? status : error;
}

}  // namespace calrun::worker::opencl
