#pragma once

// What a service and its clients may use. All are far above real use, and docs/reliability.md lists them.

#include <cstddef>
#include <cstdint>

namespace calrun::limits {

// Of a service. A process is one client for each API that it uses.
inline constexpr size_t kClients = 4096;
inline constexpr size_t kWorkers = 64;
inline constexpr size_t kDevices = 64;
inline constexpr size_t kConnectionsOfAProcess = 16;

// Of a client.
inline constexpr uint32_t kObjects = 1U << 22;
inline constexpr size_t kMessageBytes = size_t{2} << 30;
inline constexpr size_t kUnreadReplyBytes = size_t{2} << 30;
inline constexpr size_t kSegments = 16384;
inline constexpr size_t kSegmentBytes = size_t{4} << 40;
inline constexpr size_t kLentFiles = 256;
inline constexpr size_t kLongCalls = 1024;
inline constexpr size_t kWatches = size_t{1} << 21;
// Unfinished commands past which the worker takes no more until some finish.
inline constexpr size_t kQueuedCommands = size_t{1} << 17;
// Likewise, while they may be waiting for a later command of the client's.
inline constexpr size_t kHeldCommands = size_t{1} << 20;

}  // namespace calrun::limits
