#include "shim/opencl/entry.h"

#include "shim/opencl/objects.h"

namespace calrun::shim::opencl {

cl_int status_of_exception(const char* function) {
  try {
    throw;
  } catch (const Failure& failure) {
    log::debug("{} fails with error {}", function, failure.status);
    return failure.status;
  } catch (const Disconnected&) {
    return kDeviceLost;
  } catch (const std::exception& error) {
    log::error("{} fails: {}", function, error.what());
    return CL_OUT_OF_HOST_MEMORY;
  }
}

}  // namespace calrun::shim::opencl
