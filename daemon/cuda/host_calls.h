#pragma once

#include <memory>
#include <mutex>
#include <optional>

#include "daemon/cuda/driver.h"

namespace calrun::worker::cuda {

// The worker's side of one client's HostCallBoard.
class HostCalls {
 public:
  // `memory` keeps the board mapped.
  HostCalls(HostCallBoard& board, std::shared_ptr<void> memory);
  HostCalls(const HostCalls&) = delete;
  HostCalls& operator=(const HostCalls&) = delete;
  ~HostCalls() { abandon(); }

  // Opens every gate for good, because the client has gone.
  void abandon();

  void enqueue(CUstream stream, uint32_t gate_untrusted) const;
  // In a graph, a host call is a child graph of the callback and the wait. The gate retires with its last copy.
  std::shared_ptr<CUgraph_st> make_graph(uint32_t gate_untrusted, CUcontext context) const;
  // Points such a graph at another gate.
  void redirect(CUgraph graph, uint32_t gate_untrusted, CUcontext context) const;
  // The gate and the graph, if this node is a host call.
  static std::optional<std::pair<uint32_t, CUgraph>> behind(CUgraphNode node);
  // An object whose end retires the gate.
  CUuserObject make_user_object(uint32_t gate_untrusted, unsigned references, unsigned flags) const;

 private:
  void* token_of(uint32_t gate_untrusted) const;
  CUstreamBatchMemOpParams wait_at(uint32_t gate) const;
  void tie_to(CUgraph graph, uint32_t gate) const;

  HostCallBoard& board_;
  std::shared_ptr<void> memory_;
  uint32_t id_;
};

}  // namespace calrun::worker::cuda
