#pragma once

#include <string>

namespace calrun::cli {

// Shows the service's clients on the terminal, with their rates, until the user quits.
void show_top(const std::string& socket_path);

}  // namespace calrun::cli
