#pragma once

// The fixed parts of the hand-written commands. protocol/cuda/spec.toml lists the commands.
// Every command starts with the calling thread's current context, and every reply ends with a Trailer.

#include <algorithm>
#include <array>
#include <atomic>

#include "protocol/cuda/wire_types.h"
#include "protocol/ipc/shared_layout.h"

namespace calrun::cuda {

// Device addresses that the call has given to the client.
struct Trailer {
  CUdeviceptr start = 0;
  uint64_t size = 0;
};

enum class Wait : uint32_t {
  kStream,
  kEvent,
  kContext,
  kContextButCaptures,  // Leaves capturing streams alone, where kContext would spoil their captures.
  kChunk,               // A stream's own commands, without those that the legacy stream would wait for.
  kStaging,             // Likewise, but nobody is waiting yet.
};

struct Parameter {
  size_t offset;
  size_t size;
};
inline constexpr size_t kMostArgumentBytes = 32764;

// How a launch gave its arguments. Their bytes follow.
enum class Arguments : uint32_t { kNone, kOneByOne, kInOneBuffer };

struct JitOption {
  CUjit_option option;
  uint64_t value;
};
constexpr bool is_log_buffer(CUjit_option option) {
  return option == CU_JIT_INFO_LOG_BUFFER || option == CU_JIT_ERROR_LOG_BUFFER;
}

// Of device or pinned memory. Without a source, the bytes follow.
struct LinearCopy {
  // A chunk of a large staged copy may run on a stream that the worker keeps for the client's. That one then waits for
  // it.
  enum Lane : uint64_t { kClients, kDedicated, kDedicatedAfterClients };

  CUdeviceptr to;
  CUdeviceptr from;
  size_t size;
  // How far the whole copy goes from here, of which this may be one chunk: on each side, or 0 for staging.
  size_t reach_to;
  size_t reach_from;
  CUstream stream;
  Lane lane = kClients;
};

struct BoxCopy {
  enum Form : uint64_t { k2D, k3D, k3DPeer };
  // CUDA_MEMCPY3D has the same layout, with nulls for the contexts.
  CUDA_MEMCPY3D_PEER box;
  Form form;
  CUstream stream;
};
static_assert(sizeof(CUDA_MEMCPY3D) == sizeof(CUDA_MEMCPY3D_PEER));

using AttributeValue = std::array<uint64_t, 2>;

enum class NodeList : uint32_t { kNodes, kRoots, kEdges, kDependencies, kDependants };

// Whether a query that cannot tell of edges' data loses nothing.
inline bool are_plain(std::span<const CUgraphEdgeData> edges) {
  const Bytes bytes = std::as_bytes(edges);
  return std::all_of(bytes.begin(), bytes.end(), [](std::byte byte) { return byte == std::byte{0}; });
}

// Pinned memory through which a client runs host functions. The driver's callback only raises a gate's count, and the
// stream then waits on the device for it to be zero. So no client can hold up the driver's one callback thread.
struct HostCallBoard {
  struct Gate {
    std::atomic<uint32_t> calls;       // The worker raises it. The client lowers it after each call.
    std::atomic<uint32_t> is_retired;  // The worker sets it when the driver has dropped the gate's last user.
  };
  static constexpr uint32_t kGates = 1U << 16;

  Doorbell bell;               // The client's thread sleeps here.
  std::atomic<uint32_t> news;  // Worker: counts its changes to gates.
  std::array<Gate, kGates> gates;
};

}  // namespace calrun::cuda
