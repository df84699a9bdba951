#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string>
#include "protocol/ipc/control.h"

namespace calrun::cli {

// Returns when the service has ended.
void quit_service(const std::string& socket_path, bool at_once);
// Returns when what it held has been reclaimed, or warns that it cannot be.
void evict_client(const std::string& socket_path, int process);

// For kSuspend and kResume. Returns when it is done, and throws Error with the reason if it is refused.
void order_client(const std::string& socket_path, MessageKind order, int process);

// `variables` are the settings that its workload is to have from now on.
void change_policy(const std::string& socket_path, int process, const Environment& variables);

nlohmann::json service_status(const std::string& socket_path);

}  // namespace calrun::cli
