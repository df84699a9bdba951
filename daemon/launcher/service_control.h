#pragma once

#include <string>

namespace calrun::launcher {

// Returns when the service has ended.
void quit_service(const std::string& socket_path);

std::string service_status(const std::string& socket_path, bool as_json);

}  // namespace calrun::launcher
