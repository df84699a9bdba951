#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string>

namespace calrun::cli {

// Returns when the service has ended.
void quit_service(const std::string& socket_path, bool at_once);
// Returns when what it held has been reclaimed, or warns that it cannot be.
void evict_client(const std::string& socket_path, int process);

nlohmann::json service_status(const std::string& socket_path);

}  // namespace calrun::cli
