#include "daemon/worker/driver_library.h"

#include <sys/mman.h>

#include <initializer_list>

namespace calrun::worker {

// Mappings are placed downwards from about the same spot in every process, so this pushes all that the driver maps
// below where a client's memory lies.
void move_mappings_out_of_the_way() {
  for (const size_t tebibytes : {20, 4}) {
    if (mmap(nullptr, tebibytes << 40, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0) != MAP_FAILED)
      return;
  }
}

}  // namespace calrun::worker
