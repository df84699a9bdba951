#include "daemon/worker/backend.h"

#include "daemon/cuda/client.h"
#include "generated/cuda/ops.h"

namespace calrun::worker::cuda {

Backend make_backend() { return backend_of<DriverState, Client>(kBuiltApi); }

}  // namespace calrun::worker::cuda
