#pragma once

// The worker's malloc, and so its drivers'. It passes calls on to the one that the process would otherwise have.

namespace calrun::worker {

// From now on, small blocks go through spare_blocks. Call it before there are threads.
void reuse_small_blocks();

}  // namespace calrun::worker
