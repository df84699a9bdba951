#pragma once

#include <set>

#include "daemon/worker/object_table.h"
#include "protocol/ipc/wire.h"

namespace calrun::worker::cuda {

// By the functions that an image names. Of a fat binary, it reads only the code for these major architectures, or the
// PTX if there is none. What it cannot read may do anything.
CodeTraits traits_of(Bytes image_untrusted, const std::set<int>& architectures);

}  // namespace calrun::worker::cuda
