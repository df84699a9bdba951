#include "daemon/worker/backend.h"

#include "daemon/opencl/client.h"
#include "generated/opencl/ops.h"

namespace calrun::worker::opencl {

Backend make_backend() { return backend_of<DriverState, Client>(kBuiltApi); }

}  // namespace calrun::worker::opencl
