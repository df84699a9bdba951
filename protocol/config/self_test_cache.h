#pragma once

// The outcomes of drivers' self-tests, in the user's cache. Trouble with the cache only means that a test runs again.

#include <optional>
#include <string>

#include "protocol/config/environment.h"

namespace calrun {

// Tells apart drivers and their settings.
std::string identity_of_driver(const std::string& description, const Environment& driver_settings);

// What failed, or an empty text if nothing did. A failure is forgotten after a day, because a busy machine can cause
// one.
std::optional<std::string> recall_self_test(const std::string& identity);
void remember_self_test(const std::string& identity, const std::string& failure);
void forget_self_tests();

}  // namespace calrun
