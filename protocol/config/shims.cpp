#include "protocol/config/shims.h"

#include <unistd.h>

#include <algorithm>
#include <filesystem>

#include "protocol/base/error.h"
#include "protocol/base/text.h"

namespace calrun {
namespace {

const char* const kSavedPrefix = "CAL_INTERNAL_SAVED_";
// The worker's own, and the test drivers'.
constexpr std::array kWorkerVariables = {"CAL_MEMORY_CACHE", "CAL_TEST_*"};
constexpr std::array kPathVariables = {"*_DIR", "*_DIRECTORY", "*_PATH", "CAL_*_DRIVER"};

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

bool is_relative_path(const std::string& name, const std::string& value) {
  if (value.empty() || value.front() == '/') return false;
  // A loader's variable may also be a library's name, or a file in a directory of the system's.
  const auto is_loaders = [&](const ApiDescriptor* api) { return matches_any(api->loader.variables, name); };
  if (std::ranges::any_of(all_apis(), is_loaders)) return access(value.c_str(), F_OK) == 0;
  return matches_any(kPathVariables, name);
}

}  // namespace

Environment with_shims(Environment environment, const std::string& library_directory, const Apis& apis) {
  if (library_directory.find_first_of(":;") != std::string::npos) {
    throw Error(
        text("the dynamic linker cannot load from '{}'; move calrun to a path without ':' or ';'", library_directory));
  }
  // In a list that would be split inside the directory's name, a library goes by its own name.
  const auto entry = [&](const char* file, const char* separators) {
    return library_directory.find_first_of(separators) != std::string::npos ? file : library_directory + "/" + file;
  };
  environment = without_shims(std::move(environment));
  if (!apis.empty()) prepend(environment, "LD_LIBRARY_PATH", library_directory);
  for (const ApiDescriptor* api : apis) {
    prepend(environment, "LD_PRELOAD", entry(api->front, " "));
    if (api->link_directory != nullptr) prepend(environment, "LD_LIBRARY_PATH", entry(api->link_directory, ""));
    const ApiDescriptor::Loader& loader = api->loader;
    for (const std::string name : loader.variables) rename_variable(environment, name, kSavedPrefix + name);
    if (!loader.variables.empty()) environment[loader.variables.front()] = entry(loader.entry, loader.separators);
  }
  return environment;
}

Environment without_shims(Environment environment) {
  remove_entries(environment, "LD_PRELOAD", ": ", "*libcalrun_*.so");
  remove_entries(environment, "LD_LIBRARY_PATH", ":;", "*/lib/calrun");
  environment.erase(kLateFrontVariable);
  for (const ApiDescriptor* api : all_apis()) {
    if (api->link_directory != nullptr)
      remove_entries(environment, "LD_LIBRARY_PATH", ":;", text("*/lib/calrun/{}", api->link_directory).c_str());
    environment = with_own_drivers(std::move(environment), *api);
  }
  return environment;
}

// A value that the user set since then wins over the saved one.
Environment with_own_drivers(Environment environment, const ApiDescriptor& api, const Settings& settings) {
  const ApiDescriptor::Loader& loader = api.loader;
  if (loader.variables.empty()) return environment;
  remove_entries(environment, loader.variables.front(), loader.separators, loader.any_entry);
  for (const std::string name : loader.variables) rename_variable(environment, kSavedPrefix + name, name);
  if (!api.driver_in(settings).empty()) environment[loader.variables.front()] = api.driver_in(settings);
  return environment;
}

bool has_shim(const Environment& environment, const ApiDescriptor& api) {
  return value_of(environment, "LD_PRELOAD").find(api.front) != std::string::npos;
}

bool is_applied_per_client(const std::string& name, const ApiDescriptor& api) {
  return matches_any(api.mask_variables, name) || matches_any(api.client_variables, name);
}

Environment driver_settings(const Environment& environment, std::string_view also, const ApiDescriptor& api) {
  const std::vector<std::string> listed = split(also, ", :;");
  const bool driver_applies_mask = api.needs_drivers_own_mask != nullptr && api.needs_drivers_own_mask(environment);
  Environment settings;
  for (const auto& variable : without_shims(environment)) {
    const std::string& name = variable.first;
    // A vendor's driver for one API may read the variables of its other.
    const auto reads = [&](const ApiDescriptor* each) { return matches_any(each->driver_variables, name); };
    const bool is_read = std::ranges::any_of(all_apis(), reads) || matches_any(kWorkerVariables, name);
    const bool is_drivers = driver_applies_mask && matches_any(api.mask_variables, name);
    if (!(is_read && (is_drivers || !is_applied_per_client(name, api))) && std::ranges::count(listed, name) == 0)
      continue;
    const std::string& value = variable.second;
    settings[name] = is_relative_path(name, value) ? std::filesystem::absolute(value).string() : value;
  }
  return settings;
}

Environment device_settings(const Environment& environment, std::string_view also, const ApiDescriptor& api) {
  Environment settings = driver_settings(environment, also, api);
  const Environment own = without_shims(environment);
  if (own.contains("LD_LIBRARY_PATH")) settings["LD_LIBRARY_PATH"] = own.at("LD_LIBRARY_PATH");
  for (const char* name : api.mask_variables) {
    if (environment.contains(name)) settings[name] = environment.at(name);
  }
  return settings;
}

}  // namespace calrun
