// An OpenCL process is shared unless it shows a sign that any API can. A direct one gets its own loader.

#include "generated/opencl/routes.h"
#include "shim/core/per_process.h"
#include "shim/direct/client.h"
#include "shim/direct/stand_ins.h"

namespace calrun::shim::opencl {
namespace {

class OpenClRouter : public Router {
 public:
  OpenClRouter() : Router(kBuiltApi, {opencl::entry_points(), &kDispatchTable, &vendor, &routed}) {}

 private:
  // A loader looks for its drivers once, at its first call.
  void prepare_direct() override {
    const ScopedEnvironment scope(with_own_drivers(current_environment(), api));
    cl_uint count = 0;
    if (vendor.clGetPlatformIDs != nullptr) vendor.clGetPlatformIDs(0, nullptr, &count);
  }
};

const StandIn kForOpenCl(kDescriptor.library_prefixes[0], [](const char* name, int flags, const void* caller) {
  return stand_in_by(router(), name, flags, caller);
});

}  // namespace

Router& router() {
  static Router& made = *make_lasting<OpenClRouter>();
  return made;
}

// This is the first thing that a loader asks of a driver.
void* before_route::clGetExtensionFunctionAddress(const char* name) {
  constexpr const char* kItself = "clGetExtensionFunctionAddress";
  if (name != nullptr && std::string_view(name) == kDriversEntry && !router().choose_shared()) return nullptr;
  return static_cast<const DispatchTable*>(router().choose(kItself))->clGetExtensionFunctionAddress(name);
}

}  // namespace calrun::shim::opencl

// For the front, which finds it by name.
extern "C" __attribute__((visibility("default"))) const void* calrun_opencl_table() {
  return &calrun::shim::opencl::routed;
}
