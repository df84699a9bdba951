#pragma once

// Ordinary memory in a list. The device cannot reach it, so the list stops for a host step, in which the shim moves
// it to or from staging. That happens in each execution, and before anything later in the list can show completion.

#include "shim/core/host_region.h"
#include "shim/level_zero/client.h"

namespace calrun::shim::level_zero {

// The events of an append.
struct Ordering {
  ze_event_handle_t signal = nullptr;
  uint32_t count = 0;
  ze_event_handle_t* waits = nullptr;
};

// Appends a command that moves a chunk to or from this staging, where it lies without its gaps.
using AppendCopy = std::function<ze_result_t(void* staged, size_t at, size_t size, Ordering ordering)>;

// Contiguous memory that is `divisible` goes in several chunks.
ze_result_t append_upload(ze_command_list_handle_t list, const HostRegion& source, bool divisible, Ordering ordering,
                          const AppendCopy& copy);
ze_result_t append_download(ze_command_list_handle_t list, const HostRegion& target, bool divisible, Ordering ordering,
                            const AppendCopy& copy);
// For a command that touches only ordinary memory.
ze_result_t append_on_host(ze_command_list_handle_t list, Ordering ordering, std::function<void()> work);

// A token whose signal carries out the step, and lets the list go on.
Token token_for(ze_command_list_handle_t list, const HostStep& step);

}  // namespace calrun::shim::level_zero
