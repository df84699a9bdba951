#include "daemon/worker/driver_library.h"

#include "protocol/base/log.h"
#include "protocol/base/text.h"
#include "protocol/config/driver_lists.h"

namespace calrun::worker {

void* open_loader(const ApiDescriptor& api) {
  const char* chosen = getenv(kLoaderVariable);
  return dlopen(chosen != nullptr ? chosen : api.library, RTLD_NOW | RTLD_LOCAL);
}

std::vector<std::string> failures_to_load(const ApiDescriptor& api) {
  const Environment environment = current_environment();
  const bool has_own_loader = environment.contains(kLoaderVariable);
  if (open_loader(api) == nullptr) {
    const std::string line = text("the service cannot load the {} loader: {}", api.title, dlerror());
    if (has_own_loader) return {text("{}; {}", line, kOtherRoute)};
    log::info("{}", line);
    return {};
  }
  const bool is_users_choice = environment.contains(api.loader.variables.front());
  if (has_own_loader && !is_users_choice) return {};
  std::vector<std::string> lines;
  for (const std::string& driver : drivers_in(environment, api, read_settings(environment))) {
    if (dlopen(driver.c_str(), RTLD_LAZY | RTLD_LOCAL) != nullptr) continue;
    // Programs probe for every API, and systems list drivers that they do not have.
    const std::string cause = dlerror();
    const bool is_from_users_list = is_users_choice && environment.at(api.loader.variables.front()) != driver;
    if (is_from_users_list || !cause.starts_with(driver + ": cannot open"))
      lines.push_back(text("the {} driver {} does not load: {}", api.title, driver, cause));
  }
  return lines;
}

}  // namespace calrun::worker
