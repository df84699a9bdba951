#pragma once

// Only for a build with CAL_COMPILE_USE_NVTX.

#include <nvtx3/nvToolsExt.h>
#include <unistd.h>

#include <memory>

#include "protocol/base/files.h"
#include "protocol/base/text.h"
#include "protocol/base/thread_id.h"

namespace calrun::worker {

// A session's thread serves one client for all its life.
inline std::shared_ptr<void> open_nvtx_range(pid_t client, const char* command) {
  thread_local const std::string name = [&] {
    std::string whole = text("client {} {}", client, printable(command_of(client)));
    nvtxNameOsThreadA(thread_id(), whole.c_str());
    return whole.substr(0, 64);
  }();
  nvtxRangePushA(text("{}: {}", name, command).c_str());
  return {nullptr, [](void* /*nothing*/) { nvtxRangePop(); }};
}

}  // namespace calrun::worker
