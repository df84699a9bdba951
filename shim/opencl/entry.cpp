#include "shim/opencl/entry.h"

#include "generated/opencl/entries.h"
#include "protocol/terms.h"
#include "shim/opencl/objects.h"

namespace calrun::shim::opencl {

void fill_loaders_table() {
  const auto unknown = +[]() -> cl_int {
    log::error("a function of an OpenCL newer than 3.1 is refused; {}", kOtherRoute);
    return kNotSupported;
  };
  constexpr size_t kSlotsOfOpenCl3 = offsetof(DispatchTable, clSetContextDestructorCallback) / sizeof(void*) + 1;
  loaders_table.fill(reinterpret_cast<void*>(unknown));
  std::memcpy(loaders_table.data(), &kDispatchTable, kSlotsOfOpenCl3 * sizeof(void*));
  loaders_table[kSlotsOfOpenCl3] = extension_function("clGetKernelSuggestedLocalWorkSizeKHR");
}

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
