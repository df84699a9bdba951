#include "protocol/environment.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <filesystem>

#include "protocol/error.h"
#include "protocol/text.h"

namespace calrun {
namespace {

constexpr const char* kVendors = "OCL_ICD_VENDORS";
// Khronos's loader opens these in addition to the vendors directory.
constexpr const char* kVendorFiles = "OCL_ICD_FILENAMES";
constexpr const char* kLevelZeroDrivers = "ZE_ENABLE_ALT_DRIVERS";
constexpr const char* kSavedPrefix = "CAL_INTERNAL_SAVED_";

constexpr auto kDriverVariables = std::to_array<const char*>({
    // Loaders
    "OCL_ICD_*",
    "OPENCL_VENDOR_PATH",
    "OPENCL_LAYERS",
    "OPENCL_LAYER_PATH",
    // PoCL, Mesa and AMD
    "POCL_*",
    "RUSTICL_*",
    "GPU_DEVICE_ORDINAL",
    "GPU_MAX_*",
    "ROCR_VISIBLE_DEVICES",
    "HSA_*",
    "AMD_OCL_*",
    // Intel. Its debug keys have no prefix: name them in CAL_DRIVER_ENV.
    "NEO*",
    "IGC_*",
    "CL_CONFIG_*",
    "ZE_ENABLE_ALT_DRIVERS",
    "ZES_*",
    "ZEX_*",
    "CAL_L0_DRIVER",
    "ZE_AFFINITY_MASK",
    "ZE_FLAT_DEVICE_HIERARCHY",
    "ZE_ENABLE_PCI_ID_DEVICE_ORDER",
    // NVIDIA
    "CUDA_VISIBLE_DEVICES",
    "CUDA_DEVICE_*",
    "CUDA_CACHE_*",
    "CUDA_FORCE_*",
    "CUDA_DISABLE_*",
    "CUDA_MODULE_*",
    "CUDA_MANAGED_FORCE_DEVICE_ALLOC",
    "CUDA_SCALE_LAUNCH_QUEUES",
    "CUDA_GRAPHS_USE_NODE_PRIORITY",
    "CUDA_AUTO_BOOST",
    "CUDA_BINARY_LOADER_THREAD_COUNT",
    "CUDA_MPS_*",
    "CAL_CUDA_DRIVER",
    // The worker's own
    "CAL_MEMORY_CACHE",
    // Test drivers
    "CAL_TEST_*",
});

constexpr auto kCudaClientVariables =
    std::to_array<const char*>({"CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER", "CUDA_LAUNCH_BLOCKING", "CUDA_LOG_FILE",
                                "CUDA_MPS_PINNED_DEVICE_MEM_LIMIT"});

// The client's own loader reads the layers' variables.
constexpr auto kLevelZeroClientVariables =
    std::to_array<const char*>({"ZE_AFFINITY_MASK", "ZE_FLAT_DEVICE_HIERARCHY", "ZE_ENABLE_PCI_ID_DEVICE_ORDER",
                                "ZE_ENABLE_*_LAYER", "ZE_ENABLE_LOADER_*"});

constexpr auto kPathVariables = std::to_array<const char*>({"*_DIR", "*_DIRECTORY", "*_PATH", "CAL_*_DRIVER"});

template <size_t Count>
bool matches_any(const std::array<const char*, Count>& patterns, const std::string& name) {
  return std::any_of(patterns.begin(), patterns.end(), [&](const char* glob) { return matches_glob(glob, name); });
}

void prepend(Environment& environment, const char* name, const std::string& entry) {
  std::string& list = environment[name];
  list = list.empty() ? entry : entry + ":" + list;
}

// Removes matching entries, and leaves the rest of the list as the user wrote it.
void remove_entries(Environment& environment, const char* name, const char* separators, const char* pattern) {
  const auto found = environment.find(name);
  if (found == environment.end() || found->second.empty()) return;
  std::string& list = found->second;
  for (size_t start = 0; start < list.size();) {
    const size_t end = std::min(list.find_first_of(separators, start), list.size());
    if (!matches_glob(pattern, list.substr(start, end - start))) {
      start = end + 1;
    } else if (end == list.size() && start > 0) {
      list.erase(start - 1);
    } else {
      list.erase(start, end - start + 1);
    }
  }
  if (list.empty()) environment.erase(found);
}

void rename_variable(Environment& environment, const std::string& from, const std::string& to) {
  if (auto node = environment.extract(from)) environment.try_emplace(to, std::move(node.mapped()));
}

// Some views of the devices exist only in a driver that was started with the mask: a MIG instance, and a card that
// spreads its work over just some of its tiles.
bool needs_drivers_own_mask(const Environment& environment, Api api) {
  if (api == Api::kCuda) return value_of(environment, "CUDA_VISIBLE_DEVICES").find("MIG-") != std::string::npos;
  std::map<std::string, std::string> tile_of_card;
  for (const std::string& entry : split(value_of(environment, "ZE_AFFINITY_MASK"), ", ")) {
    const size_t dot = entry.find('.');
    if (dot != std::string::npos && tile_of_card.try_emplace(entry.substr(0, dot), entry).first->second != entry)
      return true;
  }
  return false;
}

bool is_relative_path(const std::string& name, const std::string& value) {
  if (value.empty() || value.front() == '/') return false;
  // OCL_ICD_VENDORS may also be a library's name, or a file in the system's vendors directory.
  if (name == kVendors) return access(value.c_str(), F_OK) == 0;
  return matches_any(kPathVariables, name);
}

}  // namespace

Environment current_environment() {
  Environment environment;
  for (char** entry = environ; entry != nullptr && *entry != nullptr; ++entry) {
    const std::string_view assignment = *entry;
    const size_t equals = assignment.find('=');
    if (equals != std::string_view::npos) environment.emplace(assignment.substr(0, equals), *entry + equals + 1);
  }
  return environment;
}

void change_environment(const Environment& current, const Environment& wanted) {
  for (const auto& [name, value] : current) {
    if (!wanted.contains(name)) unsetenv(name.c_str());
  }
  for (const auto& [name, value] : wanted) {
    if (!current.contains(name) || current.at(name) != value) setenv(name.c_str(), value.c_str(), 1);
  }
}

std::string_view value_of(const Environment& environment, std::string_view name) {
  const auto found = environment.find(name);
  return found == environment.end() ? std::string_view() : found->second;
}

const char* front_of(Api api) {
  return api == Api::kCuda        ? "libcalrun_cuda.so"
         : api == Api::kLevelZero ? "libcalrun_level_zero.so"
                                  : "libcalrun_opencl.so";
}

Environment with_shims(Environment environment, const std::string& library_directory, const std::vector<Api>& apis) {
  if (library_directory.find_first_of(":;") != std::string::npos) {
    throw Error(
        text("the dynamic linker cannot load from '{}'; move calrun to a path without ':' or ';'", library_directory));
  }
  environment = without_shims(std::move(environment));
  // LD_PRELOAD splits at spaces, so from such a directory the library goes by name, as it does in the ICD file.
  const bool has_space = library_directory.find(' ') != std::string::npos;
  if (!apis.empty()) prepend(environment, "LD_LIBRARY_PATH", library_directory);
  for (const Api api : apis) {
    prepend(environment, "LD_PRELOAD", has_space ? front_of(api) : library_directory + "/" + front_of(api));
    if (api == Api::kCuda) {
      // The front's soname answers for libcuda.so.1, but libcuda.so is looked for on the path.
      prepend(environment, "LD_LIBRARY_PATH", library_directory + "/cuda");
    } else if (api == Api::kLevelZero) {
      rename_variable(environment, kLevelZeroDrivers, kSavedPrefix + std::string(kLevelZeroDrivers));
      // The list is split at commas, so from such a directory the driver goes by name.
      const bool has_comma = library_directory.find(',') != std::string::npos;
      environment[kLevelZeroDrivers] = has_comma ? kLevelZeroDriver : library_directory + "/" + kLevelZeroDriver;
    } else {
      for (const std::string name : {kVendors, kVendorFiles}) rename_variable(environment, name, kSavedPrefix + name);
      environment[kVendors] = library_directory + "/icd";
    }
  }
  return environment;
}

Environment without_shims(Environment environment) {
  remove_entries(environment, "LD_PRELOAD", ": ", "*libcalrun_*.so");
  for (const char* ours : {"*/lib/calrun/cuda", "*/lib/calrun"})
    remove_entries(environment, "LD_LIBRARY_PATH", ":;", ours);
  environment.erase(kLateCudaVariable);
  return with_own_drivers(with_own_drivers(std::move(environment), Api::kOpenCl), Api::kLevelZero);
}

// A value that the user set since then wins over the saved one.
Environment with_own_drivers(Environment environment, Api api) {
  if (api == Api::kOpenCl) {
    if (value_of(environment, kVendors).ends_with("/lib/calrun/icd")) environment.erase(kVendors);
    for (const std::string name : {kVendors, kVendorFiles}) rename_variable(environment, kSavedPrefix + name, name);
  } else if (api == Api::kLevelZero) {
    remove_entries(environment, kLevelZeroDrivers, ",", "*libcalrun_*.so");
    rename_variable(environment, kSavedPrefix + std::string(kLevelZeroDrivers), kLevelZeroDrivers);
  }
  return environment;
}

std::vector<Api> shimmed_apis(const Environment& environment) {
  std::vector<Api> apis = {Api::kOpenCl, Api::kCuda, Api::kLevelZero};
  std::erase_if(apis,
                [&](Api api) { return value_of(environment, "LD_PRELOAD").find(front_of(api)) == std::string::npos; });
  return apis;
}

bool is_applied_per_client(const std::string& name, Api api) {
  if (api == Api::kLevelZero) return matches_any(kLevelZeroClientVariables, name);
  return api == Api::kCuda && matches_any(kCudaClientVariables, name);
}

Environment driver_settings(const Environment& environment, std::string_view also, Api api) {
  const std::vector<std::string> listed = split(also, ", :;");
  const bool driver_applies_mask = needs_drivers_own_mask(environment, api);
  Environment settings;
  for (const auto& [name, value] : without_shims(environment)) {
    const bool is_drivers = driver_applies_mask && !name.starts_with("CUDA_MPS_");
    const bool chooses = matches_any(kDriverVariables, name) && (is_drivers || !is_applied_per_client(name, api));
    if (!chooses && std::find(listed.begin(), listed.end(), name) == listed.end()) continue;
    settings[name] = is_relative_path(name, value) ? std::filesystem::absolute(value).string() : value;
  }
  return settings;
}

}  // namespace calrun
