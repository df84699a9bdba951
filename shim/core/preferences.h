#pragma once

// What a process tells the service when it joins, on either route.

#include "protocol/config/settings.h"
#include "protocol/config/shims.h"
#include "protocol/ipc/control.h"

namespace calrun::shim {

// There is no service, or it has been lost. The cause has been logged.
struct Disconnected : std::exception {};

// As they are now: a program may set variables just before it first uses an API. The first call also sets up the log.
// Throws Error if one is wrong.
Settings settings_for_joining(const Environment& environment);

Hello hello_of(Api api, const Settings& settings, const Environment& environment);

// Connects `socket` to the service, and returns its answer. Throws Error with advice for the user.
Message request_of_service(Descriptor& socket, const Settings& settings, const Environment& environment,
                           MessageKind kind, Bytes payload);
// The same for a hello, whose answer has memory attached.
Message join_service(Descriptor& socket, const Settings& settings, const Environment& environment, Hello hello);

// Says once why a client's policy cannot be met. Throws Disconnected unless it may be later.
void report_unmet(const std::string& why, bool is_for_now);

}  // namespace calrun::shim
