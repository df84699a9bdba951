#include "shim/opencl/entry.h"

#include "generated/opencl/entries.h"
#include "protocol/config/client_policy.h"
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

}  // namespace calrun::shim::opencl
