#include "daemon/cuda/driver.h"

#include <filesystem>

#include "daemon/worker/driver_library.h"
#include "protocol/base/text.h"
#include "protocol/config/settings.h"

namespace calrun::worker::cuda {
namespace {

Library load_library() {
  Library loaded;
  const std::string chosen = read_settings(current_environment()).cuda_driver;

  void* handle = dlopen(chosen.empty() ? kDescriptor.library : chosen.c_str(), RTLD_NOW | RTLD_LOCAL);
  Dl_info file{};
  if (handle == nullptr || dladdr(dlsym(handle, "cuInit"), &file) == 0) {
    const char* cause = dlerror();
    loaded.problem = text("the service found no CUDA driver ({}); install one or set CAL_CUDA_DRIVER",
                          cause != nullptr ? cause : "it has no cuInit");
    return loaded;
  }
  find_functions(loaded.functions, handle);
  loaded.path = std::filesystem::weakly_canonical(file.dli_fname);
  return loaded;
}

}  // namespace

void refuse(std::string_view what) { throw Explained(kNotSupported, text("{} is refused; {}", what, kOtherRoute)); }

const Library& library() {
  static const Library loaded = load_library();
  return loaded;
}

CUcontext make_current(CUcontext context) {
  thread_local CUcontext current = nullptr;
  if (context == current || driver().cuCtxSetCurrent(context) != CUDA_SUCCESS) return current;
  // A thread of the worker's acts for many of the clients', so no capture may restrict it.
  thread_local CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
  [[maybe_unused]] thread_local const CUresult is_relaxed = driver().cuThreadExchangeStreamCaptureMode(&mode);
  return std::exchange(current, context);
}

}  // namespace calrun::worker::cuda
