// A forwarded program that uses the CUDA runtime has the vendor's driver loaded, and should have no context on it.

#include <cuda.h>
#include <dlfcn.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <set>

#include "tests/hardware/programs/stages.h"

namespace calrun::hardware {
namespace {

// Asks that library itself, past the shim. Returns whether it is a driver.
bool report_driver(const std::string& path) {
  void* library = dlopen(path.c_str(), RTLD_LAZY | RTLD_NOLOAD);
  if (library == nullptr) return false;
  const auto get_state =
      reinterpret_cast<decltype(&cuDevicePrimaryCtxGetState)>(dlsym(library, "cuDevicePrimaryCtxGetState"));
  const auto get_current = reinterpret_cast<decltype(&cuCtxGetCurrent)>(dlsym(library, "cuCtxGetCurrent"));
  if (get_state == nullptr || get_current == nullptr) return false;
  unsigned flags = 0;
  int is_active = 0;
  CUcontext current = nullptr;
  const CUresult status = get_state(0, &flags, &is_active);
  get_current(&current);
  std::printf("context: %s (%s: status %d, primary context %s, %s current)\n",
              is_active != 0 || current != nullptr ? "has its own" : "has none", path.c_str(), status,
              is_active != 0 ? "active" : "inactive", current != nullptr ? "one" : "none");
  return true;
}

}  // namespace

void report_own_context() {
  std::set<std::string> libraries;
  int device_mappings = 0;
  std::ifstream maps("/proc/self/maps");
  for (std::string line; std::getline(maps, line);) {
    if (line.find('/') == std::string::npos) continue;
    const std::string path = line.substr(line.find('/'));
    if (path.starts_with("/dev/nvidia")) ++device_mappings;
    if (path.substr(path.rfind('/')).starts_with("/libcuda")) libraries.insert(path);
  }
  bool has_driver = false;
  for (const std::string& path : libraries) has_driver |= report_driver(path);
  if (!has_driver) std::puts("context: has none (the driver is not loaded)");
  std::printf("context: process %d has %d mappings of /dev/nvidia*\n", getpid(), device_mappings);
  // In a container, these may be the host's process ids.
  const int status = std::system(
      "unset LD_PRELOAD; timeout 3 nvidia-smi --query-compute-apps=pid,process_name,used_memory --format=csv,noheader "
      "2>/dev/null | sed 's/^/context: nvidia-smi lists /'");
  if (status != 0) std::puts("context: the list of processes could not be read");
}

}  // namespace calrun::hardware
