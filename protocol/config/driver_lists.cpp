#include "protocol/config/driver_lists.h"

#include <filesystem>

#include <algorithm>
#include "protocol/base/files.h"
#include "protocol/base/text.h"

namespace calrun {

std::vector<std::string> drivers_in(const Environment& environment, const ApiDescriptor& api,
                                    const Settings& settings) {
  namespace fs = std::filesystem;
  const ApiDescriptor::Loader& loader = api.loader;
  if (!api.driver_in(settings).empty()) return {api.driver_in(settings)};
  std::vector<std::string> entries;
  if (!loader.variables.empty() && value_of(environment, loader.variables.front()).empty())
    entries.assign(loader.defaults.begin(), loader.defaults.end());
  for (const Words names : {loader.variables, loader.further_variables}) {
    for (const char* name : names) std::ranges::copy(split(value_of(environment, name), ":,"), back_inserter(entries));
  }

  // An entry is a library, a file that names one, or a directory of such files.
  std::vector<std::string> drivers;
  const auto take_from = [&](const fs::path& file) {
    if (const auto name = read_file(file); name && !trim(*name).empty()) drivers.emplace_back(trim(*name));
  };
  for (const fs::path entry : entries) {
    std::error_code no_directory;
    for (const fs::path& file : fs::directory_iterator(entry, no_directory)) {
      if (file.extension() == ".icd") take_from(file);
    }
    if (entry.extension() == ".icd") {
      take_from(entry.has_parent_path() ? entry : loader.defaults.front() / entry);
    } else if (no_directory) {
      drivers.push_back(entry);
    }
  }
  return drivers;
}

}  // namespace calrun
