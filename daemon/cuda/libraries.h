#pragma once

// Each context has its own instance of a library's variables, and all of a device's are one context to the driver. So a
// library serves the first of a client's contexts that uses it there, and each later one gets a copy.

#include "daemon/cuda/client.h"

namespace calrun::worker::cuda {

// Loads the code again. It may block.
using Reload = std::function<CUlibrary()>;

void own_library(Client& client, CUlibrary library, CodeTraits traits, Reload reload);

// These may block, and throw unless the handle is the client's. A function that is no library's kernel stays as it is.
CUlibrary in_context(Client& client, CUlibrary library_untrusted, const Context& context);
CUfunction in_context(Client& client, CUfunction function_untrusted, const Context& context);
CUkernel as_client_knows(Client& client, CUkernel kernel);

}  // namespace calrun::worker::cuda
