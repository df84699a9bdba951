#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string>

namespace calrun::cli {

// The service's status in Prometheus's text format. The names are a promise to users: docs/monitoring.md lists them.
std::string describe_metrics(const nlohmann::json& status);

}  // namespace calrun::cli
