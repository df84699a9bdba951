#pragma once

// The service's status, for a terminal.

#include <nlohmann/json_fwd.hpp>
#include <string>
#include <vector>

namespace calrun::cli {

using Row = std::vector<std::string>;

// The first row is the titles. The last column is left as it is, and the others are aligned to the right.
std::vector<std::string> align(const std::vector<Row>& rows);

std::string describe_status(const nlohmann::json& status);

// Parts of that. None holds a character that could drive the terminal.
// In brief, it leaves out the driver's variables and the devices on which nothing is held.
enum class Detail { kBrief, kFull };
std::vector<std::string> describe_worker(const nlohmann::json& worker, Detail detail);
// Without the figures that only grow, and without the command.
Row client_titles();
Row client_cells(const nlohmann::json& client);

}  // namespace calrun::cli
