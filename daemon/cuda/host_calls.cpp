#include "daemon/cuda/host_calls.h"

#include <map>

#include "protocol/ipc/waiting.h"

namespace calrun::worker::cuda {
namespace {

// The driver's callbacks carry a board's id and a gate, not a pointer, because they may come after the client has gone.
class OpenBoards {
 public:
  static OpenBoards& get() {
    static OpenBoards boards;
    return boards;
  }

  uint32_t open(HostCallBoard& board) {
    const std::lock_guard lock(mutex_);
    boards_[++made_] = &board;
    return made_;
  }
  bool close(uint32_t id) {
    const std::lock_guard lock(mutex_);
    return boards_.erase(id) != 0;
  }
  void raise(void* token, std::atomic<uint32_t> HostCallBoard::Gate::*count) {
    const std::lock_guard lock(mutex_);
    const auto found = boards_.find(number_of(token) >> 32);
    if (found == boards_.end()) return;
    HostCallBoard& board = *found->second;
    ++(board.gates[static_cast<uint32_t>(number_of(token))].*count);
    ++board.news;  // Pairs with the load in the shim's HostFunctions.
    ring(board.bell);
  }

 private:
  std::mutex mutex_;
  uint32_t made_ = 0;
  std::map<uint32_t, HostCallBoard*> boards_;
};

void announce_call(void* token) { OpenBoards::get().raise(token, &HostCallBoard::Gate::calls); }
void announce_retirement(void* token) { OpenBoards::get().raise(token, &HostCallBoard::Gate::is_retired); }

// The callback's node, if the graph has a host call's form.
CUgraphNode first_of(CUgraph graph) {
  CUgraphNode root = nullptr;
  size_t count = 1;
  check(driver().cuGraphGetRootNodes(graph, &root, &count));
  CUgraphNodeType type = CU_GRAPH_NODE_TYPE_EMPTY;
  if (root != nullptr) check(driver().cuGraphNodeGetType(root, &type));
  return type == CU_GRAPH_NODE_TYPE_HOST ? root : nullptr;
}

}  // namespace

HostCalls::HostCalls(HostCallBoard& board, std::shared_ptr<void> memory)
    : board_(board), memory_(std::move(memory)), id_(OpenBoards::get().open(board)) {}

void HostCalls::abandon() {
  OpenBoards::get().close(id_);
  for (HostCallBoard::Gate& gate : board_.gates) gate.calls = 0;
}

void* HostCalls::token_of(uint32_t gate_untrusted) const {
  if (gate_untrusted >= HostCallBoard::kGates) throw ProtocolError("there is no such gate");
  return reinterpret_cast<void*>(uint64_t{id_} << 32 | gate_untrusted);
}

CUstreamBatchMemOpParams HostCalls::wait_at(uint32_t gate) const {
  CUstreamBatchMemOpParams wait;
  std::memset(&wait, 0, sizeof wait);
  wait.waitValue.operation = CU_STREAM_MEM_OP_WAIT_VALUE_32;
  wait.waitValue.address = number_of(&board_.gates[gate].calls);
  wait.waitValue.flags = CU_STREAM_WAIT_VALUE_EQ;
  return wait;
}

void HostCalls::enqueue(CUstream stream, uint32_t gate_untrusted) const {
  check(driver().cuLaunchHostFunc(stream, announce_call, token_of(gate_untrusted)));
  check(driver().cuStreamWaitValue32_v2(stream, wait_at(gate_untrusted).waitValue.address, 0, CU_STREAM_WAIT_VALUE_EQ));
}

CUuserObject HostCalls::make_user_object(uint32_t gate_untrusted, unsigned references, unsigned flags) const {
  return ask(driver().cuUserObjectCreate, token_of(gate_untrusted), announce_retirement, references, flags);
}

void HostCalls::tie_to(CUgraph graph, uint32_t gate) const {
  CUuserObject object = make_user_object(gate, 1, CU_USER_OBJECT_NO_DESTRUCTOR_SYNC);
  check(driver().cuGraphRetainUserObject(graph, object, 1, CU_GRAPH_USER_OBJECT_MOVE));
}

std::shared_ptr<CUgraph_st> HostCalls::make_graph(uint32_t gate_untrusted, CUcontext context) const {
  std::shared_ptr<CUgraph_st> graph(ask(driver().cuGraphCreate, 0), driver().cuGraphDestroy);
  const CUDA_HOST_NODE_PARAMS callback{announce_call, token_of(gate_untrusted)};
  CUgraphNode first = ask(driver().cuGraphAddHostNode, graph.get(), nullptr, 0, &callback);
  CUstreamBatchMemOpParams wait = wait_at(gate_untrusted);
  const CUDA_BATCH_MEM_OP_NODE_PARAMS waits{context, 1, &wait, 0};
  ask(driver().cuGraphAddBatchMemOpNode, graph.get(), &first, 1, &waits);
  tie_to(graph.get(), gate_untrusted);
  return graph;
}

void HostCalls::redirect(CUgraph graph, uint32_t gate_untrusted, CUcontext context) const {
  const CUDA_HOST_NODE_PARAMS callback{announce_call, token_of(gate_untrusted)};
  CUgraphNode first = first_of(graph);
  CUgraphNode second = nullptr;
  size_t count = 1;
  check(driver().cuGraphNodeGetDependentNodes_v2(first, &second, nullptr, &count));
  CUstreamBatchMemOpParams wait = wait_at(gate_untrusted);
  const CUDA_BATCH_MEM_OP_NODE_PARAMS waits{context, 1, &wait, 0};
  check(driver().cuGraphBatchMemOpNodeSetParams(second, &waits));
  check(driver().cuGraphHostNodeSetParams(first, &callback));
  tie_to(graph, gate_untrusted);
}

std::optional<std::pair<uint32_t, CUgraph>> HostCalls::behind(CUgraphNode node) {
  CUgraphNodeType type{};
  check(driver().cuGraphNodeGetType(node, &type));
  if (type != CU_GRAPH_NODE_TYPE_GRAPH) return std::nullopt;
  CUgraph graph = nullptr;
  check(driver().cuGraphChildGraphNodeGetGraph(node, &graph));
  // A client can put no host node of its own into a graph, so any that is found is ours.
  CUgraphNode first = first_of(graph);
  if (first == nullptr) return std::nullopt;
  CUDA_HOST_NODE_PARAMS callback{};
  check(driver().cuGraphHostNodeGetParams(first, &callback));
  return std::pair(static_cast<uint32_t>(number_of(callback.userData)), graph);
}

}  // namespace calrun::worker::cuda
