#pragma once

#include "daemon/cuda/client.h"

namespace calrun::worker::cuda {

// Holds an event that the driver has just made in this context.
Event hold_event(const Context& context, CUevent made);
// Enters it in the object table, to go with the current context.
CUevent own_event(Client& client, Event event);

}  // namespace calrun::worker::cuda
