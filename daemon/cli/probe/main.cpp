// calrun-probe API run|find-gpu [LIBRARY]: an ordinary program of that API, which calrun runs bare and forwarded.
// calrun-probe API self-test: run by the supervisor, as a shared client.
// calrun-probe API count: run by a worker. The exit status is the number of devices that a bare driver shows.
// calrun-probe API build LIBRARY: run by a worker, for a build that may take long.
// calrun-probe API report|report-room LIBRARY: run by the supervisor, for a direct client.

#include <unistd.h>

#include <algorithm>

#include "daemon/cli/probe/outcome.h"
#include "daemon/cli/probe/probe.h"
#include "generated/built_apis.h"
#include "protocol/ipc/commands.h"
#include "protocol/ipc/programs.h"

namespace calrun::probe {

#define CALRUN_DECLARE(api) ApiProbe probe_of_##api();
CALRUN_FOR_EACH_BUILT_API(CALRUN_DECLARE)

namespace {

ApiProbe probe_of(const ApiDescriptor& descriptor) {
#define CALRUN_CHOOSE(api) \
  if (descriptor.id == api::kApi) return probe_of_##api();
  CALRUN_FOR_EACH_BUILT_API(CALRUN_CHOOSE)
  throw Error("this build leaves that API out");
}

Outcome run_kernels(const std::vector<FoundDevice>& devices) {
  Outcome outcome = Outcome::kWorks;
  for (size_t index = 0; index < devices.size(); ++index) {
    puts(text("device {}: {}", index, devices[index].description).c_str());
    try {
      run_steps(devices[index].set_up(),
                [&](const char* step) { puts(text("device {}: trying {}", index, step).c_str()); });
    } catch (const Error& error) {
      puts(text("device {}: {}", index, error.what()).c_str());
      outcome = Outcome::kFails;
    }
  }
  return outcome;
}

int count_devices(const ApiProbe& probe, void* library) {
  discard_stream(STDOUT_FILENO);
  try {
    return static_cast<int>(std::min<size_t>(probe.find_devices(library).size(), UINT8_MAX));
  } catch (const Error&) {
    return 0;
  }
}

Outcome examine(const ApiDescriptor& api, std::string_view task, const char* path) {
  const ApiProbe probe = probe_of(api);
  void* library = dlopen(path != nullptr ? path : api.library, RTLD_NOW);
  if (probe.report_devices != nullptr && (task == "report" || task == "report-room")) {
    probe.report_devices(library, task == "report-room");
    return Outcome::kWorks;
  }
  if (probe.build != nullptr && library != nullptr && task == "build") {
    probe.build(library);
    return Outcome::kWorks;
  }
  if (task == "count") _exit(count_devices(probe, library));
  if (library != nullptr && task == "self-test") {
    run_self_test([&] { return probe.find_devices(library); });
  }
  if (library == nullptr) {
    puts(dlerror());
    return Outcome::kNoLibrary;
  }
  try {
    const std::vector<FoundDevice> devices = probe.find_devices(library);
    if (devices.empty()) throw Error("no device is visible");
    if (task == "run") return run_kernels(devices);
    return std::any_of(devices.begin(), devices.end(), std::mem_fn(&FoundDevice::is_gpu)) ? Outcome::kWorks
                                                                                          : Outcome::kNoGpu;
  } catch (const Error& error) {
    puts(error.what());
    return Outcome::kNoDevice;
  }
}

}  // namespace
}  // namespace calrun::probe

int main(int count, char** arguments) {
  using namespace calrun::probe;
  if (count < 3) {
    fputs("calrun-probe is run by calrun --doctor\n", stderr);
    return static_cast<int>(Outcome::kFails);
  }
  constexpr unsigned kMostSeconds = 120;
  alarm(kMostSeconds);
  setvbuf(stdout, nullptr, _IOLBF, 0);
  // Its objects are left to the end of the process, and the driver's destructors are not to run under them.
  try {
    _exit(static_cast<int>(examine(calrun::descriptor_of(arguments[1]), arguments[2], arguments[3])));
  } catch (const std::exception& error) {
    puts(error.what());
    _exit(static_cast<int>(Outcome::kFails));
  }
}
