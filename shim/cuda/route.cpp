// Which CUDA programs can share a context, and how the others get the genuine driver.

#include "shim/cuda/route.h"

#include <dlfcn.h>

#include <filesystem>

#include "protocol/base/files.h"
#include "protocol/base/log.h"
#include "protocol/cuda/device_facts.h"
#include "shim/core/first_time.h"
#include "shim/core/libraries.h"
#include "shim/core/loaded_objects.h"
#include "shim/cuda/client.h"
#include "shim/cuda/direct/hooks.h"
#include "shim/direct/stand_ins.h"

namespace calrun::shim::cuda {
namespace {

// These need a context in their own process. A program that will open one later has its name among its constants.
constexpr auto kLibrariesWithContexts = std::to_array<const char*>(
    {"libcudart", "libcublas", "libcufft", "libcudnn", "libcurand", "libcusparse", "libcusolver", "libcutensor",
     "libcupti", "libnccl", "libnpp", "libnvjpeg", "libnvinfer", "libnvcuvid", "libnvidia-encode",
     "libnvidia-opticalflow", "libnvidia-opencl", "libnvoptix"});
// Fewer words for the same, as each costs a pass. The last is in the static runtime's list of errors.
constexpr auto kMentions =
    std::to_array<const char*>({"libcudart", "libcublas", "libcufft", "libcudnn", "libnccl", "libnvcuvid", "libnvidia-",
                                "libnvoptix", "cudaErrorInvalidValue"});
// These may load any of them later.
constexpr auto kHosts = std::to_array<const char*>(
    {"python*",     "pypy*",   "libpython*", "libpypy*",      "libjvm.so",  "libjulia*",     "node",
     "libnode.so*", "deno",    "bun",        "ruby*",         "libruby*",   "perl*",         "libperl*",
     "libR.so",     "lua*",    "liblua*",    "libcoreclr.so", "mono*",      "MATLAB",        "liboctinterp*",
     "php*",        "libtcl*", "beam.smp",   "ffmpeg",        "libavutil*", "libgstreamer*", "blender"});
// How NVIDIA's profilers and sanitizer get into a process.
constexpr auto kToolVariables =
    std::to_array<const char*>({"CUDA_INJECTION64_PATH", "NV_NSIGHT_INJECTION_*", "NV_COMPUTE_PROFILER_*",
                                "NV_SANITIZER_INJECTION_*", "NSYS_PROFILING_SESSION_ID"});

// The front has these too, although the headers do not.
#define OTHER_NAME(name) #name,
constexpr auto kOtherNames = std::to_array<const char*>({
#include "generated/cuda/other_names.inc"
});
#undef OTHER_NAME

bool is_debugged() {
  const std::string status = read_file("/proc/self/status").value_or("");
  const size_t field = status.find("TracerPid:");
  const long tracer =
      field != std::string::npos ? std::strtol(&status[field + std::strlen("TracerPid:")], nullptr, 10) : 0;
  return tracer != 0 && read_file(text("/proc/{}/comm", tracer)).value_or("").starts_with("cuda-gdb");
}

std::optional<Sign> sign_in_names(const std::vector<LoadedObject>& objects) {
  for (const LoadedObject& object : objects) {
    const std::string name = object.name();
    if (std::any_of(kLibrariesWithContexts.begin(), kLibrariesWithContexts.end(),
                    [&](const char* stem) { return name.starts_with(stem); }))
      return Sign{text("it has loaded {}, which needs a context in its process", name), false};
  }
  for (const LoadedObject& object : objects) {
    const std::string name = object.name();
    if (std::any_of(kHosts.begin(), kHosts.end(), [&](const char* glob) { return matches_glob(glob, name); }))
      return Sign{text("{} may load the CUDA runtime or NVIDIA's libraries later", name), false};
  }
  return std::nullopt;
}

std::optional<Sign> sign_in_constants(std::vector<LoadedObject> objects) {
  std::erase_if(objects, [](const LoadedObject& object) {
    const std::string name = object.name();
    return name.starts_with("libcalrun_") || name.starts_with("libcuda") || name.starts_with("libnvidia-") ||
           name.starts_with("libc.so") || name.starts_with("libm.so") || name.starts_with("libstdc++");
  });
  // Looking through more would take longer than sharing saves a short job.
  size_t room = size_t{64} << 20;
  for (const LoadedObject& object : objects) {
    if (object.constant_bytes > room) return Sign{"it is too large to tell whether it uses the CUDA runtime", false};
    room -= object.constant_bytes;
    if (const char* word = find_among_constants(object, kMentions)) {
      return Sign{word == kMentions.back() ? text("{} has the CUDA runtime in it", object.name())
                                           : text("{} may load {}* later", object.name(), word),
                  false};
    }
  }
  return std::nullopt;
}

std::string chosen_driver() { return std::string(trim(value_of(current_environment(), "CAL_CUDA_DRIVER"))); }

class CudaRouter : public Router {
 public:
  CudaRouter() : Router(kBuiltApi, {cuda::entry_points(), &kDispatchTable, &vendor, &routed}) {}

  // The front answers to the driver's name on either route, but only a view has the names that calrun does not know.
  bool stands_in() override { return true; }

 private:
  std::optional<Sign> find_sign(std::string_view function) override {
    for (const auto& variable : current_environment()) {
      const auto is_it = [&](const char* glob) { return matches_glob(glob, variable.first); };
      if (std::any_of(kToolVariables.begin(), kToolVariables.end(), is_it))
        return Sign{text("it runs under a profiler, which has set {}", variable.first)};
    }
    if (is_debugged()) return Sign{"it runs under cuda-gdb"};
    if (function == "cuGetExportTable") return Sign{"it asks for an export table, as the CUDA runtime does", false};
    std::vector<LoadedObject> objects = loaded_objects();
    if (auto sign = sign_in_names(objects)) return sign;
    if (auto sign = sign_in_constants(std::move(objects))) return sign;
    if (early_answers.has_given_newer_function) return Sign{"it has looked up a function that is newer than calrun"};
    return std::nullopt;
  }

  // A driver's file has its version in its name, which is also the same inside a container.
  std::optional<Sign> find_sign_in_worker() override {
    const Client::WorkersDriver workers = Client::connected().ask_for_driver(false);
    const auto is_workers = [&](const std::string& path) {
      return real_name_of(path) == std::filesystem::path(workers.path).filename();
    };
    // Loading the driver is the slow way to learn which it is.
    if (opened_vendor() == nullptr && chosen_driver().empty() && !is_workers(search(api.library))) open_vendor();
    if (opened_vendor() == nullptr && workers.path.empty()) return std::nullopt;
    if (opened_vendor() != nullptr && !is_workers(path_of(opened_vendor())))
      return Sign{text("its driver, {}, is not the service's", path_of(opened_vendor()))};
    if (workers.has_exposed_memory)
      return Sign{
          "its kernels may follow pointers to pageable memory, and without random addresses those lead into the "
          "worker"};
    if (workers.version >= kOldestSharedDriver) return std::nullopt;
    return Sign{text("its driver is for CUDA {}.{}, and sharing needs 12.4", workers.version / 1000,
                     workers.version % 1000 / 10)};
  }

  void prepare_direct() override {
    try {
      const Settings settings = read_settings(current_environment());
      Gate::is_needed = settings.oversubscribe || settings.suspend_after != 0;
    } catch (const Error&) {
      // It is reported when the process joins the service.
    }
  }
  bool sees_every_call() const override { return Gate::is_needed; }

  // CUDA has no list of extensions to ask first, so a library's bindings count too.
  bool needs_direct(std::string_view function, bool /*is_program*/) const override {
    const EntryPoint* entry = find(function);
    return entry != nullptr ? entry->is_refused : std::count(kOtherNames.begin(), kOtherNames.end(), function) != 0;
  }

  void* load_vendor(const char* name, const void* caller) override {
    const std::string chosen = chosen_driver();
    void* driver = std::strchr(name, '/') != nullptr ? search_and_open(name, caller, RTLD_LAZY) : nullptr;
    const bool is_by_path = driver != nullptr;
    // A path that leads nowhere must fail as it does bare, and one that leads to the front is served like any name.
    if (!is_by_path && std::strchr(name, '/') != nullptr && access(name, F_OK) != 0) return nullptr;
    if (!is_by_path && !chosen.empty()) driver = open_library(chosen, RTLD_LAZY);
    if (!is_by_path && chosen.empty() && (driver = search_and_open(name, caller, RTLD_LAZY)) == nullptr)
      driver = search_and_open(api.library, caller, RTLD_LAZY);
    if (driver == nullptr) return nullptr;
    // Behind the front, for code that is linked to a name which only the driver has.
    void* front = open_library(own_file(kDescriptor.front), RTLD_LAZY | RTLD_GLOBAL);
    open_library(path_of(driver), RTLD_LAZY | RTLD_GLOBAL);
    // Programs learn by dlsym whether an older driver has a function.
    if (front != nullptr && expected_route() != Route::kShared) {
      for (const EntryPoint& entry : entry_points()) {
        if (dlsym(driver, entry.name) == nullptr) hide_function(front, entry.name);
      }
      for (const char* other : kOtherNames) {
        if (dlsym(driver, other) == nullptr) hide_function(front, other);
      }
    }
    return driver;
  }
};

const StandIn kForCuda(kDescriptor.library_prefixes[0], [](const char* name, int flags, const void* caller) {
  // The preloaded front has that name, and a shared client need not load the driver.
  if (router().expected_route() == Route::kShared && (std::strchr(name, '/') == nullptr || access(name, F_OK) == 0) &&
      open_library(own_file(kDescriptor.front), RTLD_LAZY | RTLD_NOLOAD) != nullptr)
    return kDescriptor.library;
  return stand_in_by(router(), name, flags, caller);
});

// For a name that the front has and the headers lack. The result takes any arguments.
void* other_function(const char* name) {
  router().choose(name);
  if (router().route() == Route::kDirect) {
    void* driver = router().open_vendor();
    if (void* function = driver != nullptr ? dlsym(driver, name) : nullptr) return function;
  } else {
    report_refusal(name, "it is for graphics, or newer than calrun's headers");
  }
  return reinterpret_cast<void*>(+[] { return kNotSupported; });
}

}  // namespace

Router& router() {
  static Router& made = *make_lasting<CudaRouter>();
  return made;
}

}  // namespace calrun::shim::cuda

// For the front, which finds them by name.
extern "C" __attribute__((visibility("default"))) const void* calrun_cuda_table() {
  return &calrun::shim::cuda::routed;
}

extern "C" __attribute__((visibility("default"))) const void* calrun_cuda_other_table() {
  static constexpr void* (*kFind)(const char*) = calrun::shim::cuda::other_function;
  return &kFind;
}
