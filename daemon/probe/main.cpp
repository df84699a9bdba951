// calrun-probe API run|find-gpu [LIBRARY]: an ordinary program of that API, which calrun runs bare and forwarded.
// calrun-probe API self-test: run by the supervisor, as a shared client.
// calrun-probe cuda report|report-room LIBRARY: run by the supervisor, for a direct client.

#include <unistd.h>

#include <algorithm>

#include "daemon/probe/probe.h"
#include "daemon/probe/verdict.h"
#include "protocol/commands.h"

namespace calrun::probe {
namespace {

std::vector<FoundDevice> find_devices([[maybe_unused]] std::string_view api, void* library) {
#ifdef CALRUN_CUDA
  if (api == name_of(Api::kCuda)) return find_cuda_devices(library);
#endif
#ifdef CALRUN_LEVEL_ZERO
  if (api == name_of(Api::kLevelZero)) return find_level_zero_devices(library);
#endif
  return find_opencl_devices(library);
}

Verdict run_kernels(const std::vector<FoundDevice>& devices) {
  Verdict verdict = Verdict::kWorks;
  for (size_t index = 0; index < devices.size(); ++index) {
    puts(text("device {}: {}", index, devices[index].description).c_str());
    try {
      run_steps(devices[index].set_up(),
                [&](const char* step) { puts(text("device {}: trying {}", index, step).c_str()); });
    } catch (const Error& error) {
      puts(text("device {}: {}", index, error.what()).c_str());
      verdict = Verdict::kFails;
    }
  }
  return verdict;
}

Verdict examine(std::string_view api, std::string_view task, const char* path) {
  if (path == nullptr)
    path = api == name_of(Api::kCuda)        ? "libcuda.so.1"
           : api == name_of(Api::kLevelZero) ? "libze_loader.so.1"
                                             : "libOpenCL.so.1";
  void* library = dlopen(path, RTLD_NOW);
#ifdef CALRUN_CUDA
  if (task.starts_with("report")) {
    report_cuda_devices(library, task == "report-room");
    return Verdict::kWorks;
  }
#endif
  if (library != nullptr && task == "self-test") {
    run_self_test([&] { return find_devices(api, library); });
  }
  if (library == nullptr) {
    puts(dlerror());
    return Verdict::kNoLibrary;
  }
  try {
    const std::vector<FoundDevice> devices = find_devices(api, library);
    if (devices.empty()) throw Error("no device is visible");
    if (task == "run") return run_kernels(devices);
    return std::any_of(devices.begin(), devices.end(), std::mem_fn(&FoundDevice::is_gpu)) ? Verdict::kWorks
                                                                                          : Verdict::kNoGpu;
  } catch (const Error& error) {
    puts(error.what());
    return Verdict::kNoDevice;
  }
}

}  // namespace
}  // namespace calrun::probe

int main(int count, char** arguments) {
  using namespace calrun::probe;
  if (count < 3) {
    fputs("calrun-probe is run by calrun --doctor\n", stderr);
    return static_cast<int>(Verdict::kFails);
  }
  constexpr unsigned kMostSeconds = 120;
  alarm(kMostSeconds);
  setvbuf(stdout, nullptr, _IOLBF, 0);
  // Its objects are left to the end of the process, and the driver's destructors are not to run under them.
  _exit(static_cast<int>(examine(arguments[1], arguments[2], arguments[3])));
}
