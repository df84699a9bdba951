// Graph nodes whose parameters hold pointers. Each kind's own calls become the general ones, with CUgraphNodeParams.

#include "shim/core/per_process.h"
#include "shim/cuda/copies.h"
#include "shim/cuda/host_functions.h"
#include "shim/cuda/launches.h"
#include "shim/cuda/marshallers.h"

namespace calrun::shim::cuda {
namespace {

// What a node's query points the application to. The API keeps it valid until the node changes.
struct NodeStorage {
  std::vector<std::byte> bytes;
  std::vector<void*> pointers;
};

struct NodeStorages {
  NodeStorage& keep(CUgraphNode node, Bytes bytes) {
    const std::lock_guard lock(mutex);
    NodeStorage& storage = of_node[node];
    storage.bytes.assign(bytes.begin(), bytes.end());
    return storage;
  }

  std::mutex mutex;
  std::map<CUgraphNode, NodeStorage> of_node;
};

template <class Element>
std::span<const Element> array_of(const Element* elements, size_t count) {
  require(count <= kMostElements && (elements != nullptr || count == 0));
  return {elements, count};
}

// Ends the command with the node, and sends it.
Reply send_node(Command& command, CUgraphNodeParams node) {
  Reply reply;
  const auto send = [&] {
    reply = Client::get().exchange(command);
    check(static_cast<CUresult>(reply.status));
  };
  if (node.type == CU_GRAPH_NODE_TYPE_HOST) {
    HostFunctions::get().add(host_function(node.host.fn, node.host.userData), [&](uint32_t gate) {
      node.host = {nullptr, reinterpret_cast<void*>(uintptr_t{gate})};
      command.put(node);
      send();
    });
    return reply;
  }
  if (node.type == CU_GRAPH_NODE_TYPE_MEMCPY) make_reachable(node.memcpy.copyParams);
  command.put(node);
  if (node.type == CU_GRAPH_NODE_TYPE_KERNEL) {
    CUfunction function =
        node.kernel.func != nullptr ? node.kernel.func : reinterpret_cast<CUfunction>(node.kernel.kern);
    require(function != nullptr);
    put_arguments(command, function, node.kernel.kernelParams, node.kernel.extra);
  } else if (node.type == CU_GRAPH_NODE_TYPE_MEM_ALLOC) {
    command.put_array(array_of(node.alloc.accessDescs, node.alloc.accessDescCount));
  } else if (node.type == CU_GRAPH_NODE_TYPE_BATCH_MEM_OP) {
    command.put_array(array_of(node.memOp.paramArray, node.memOp.count));
  }
  send();
  return reply;
}

CUresult set_node(std::optional<CUgraphExec> executable, CUgraphNode handle, const CUgraphNodeParams& node) {
  Command command(Op::kSetNode, static_cast<uint8_t>(executable.has_value()), executable.value_or(nullptr), handle);
  send_node(command, node);
  return CUDA_SUCCESS;
}

CUresult add_node(CUgraphNode* made, CUgraph graph, const CUgraphNode* before, size_t count, CUgraphNodeParams node) {
  return manual::cuGraphAddNode_v2(made, graph, before, nullptr, count, &node);
}

// The general form of a kind's own parameters begins with the same fields.
template <class Own>
CUgraphNodeParams general(CUgraphNodeType type, const Own* own) {
  CUgraphNodeParams node;
  std::memset(&node, 0, sizeof node);
  node.type = type;
  std::memcpy(static_cast<void*>(node.reserved1), &given(own), sizeof(Own));
  return node;
}

CUgraphNodeParams general(const CUDA_MEMCPY3D* copy, CUcontext context) {
  const CUDA_MEMCPY_NODE_PARAMS params{0, 0, context, given(copy)};
  return general(CU_GRAPH_NODE_TYPE_MEMCPY, &params);
}

CUgraphNodeParams general(const CUDA_MEMSET_NODE_PARAMS* set, CUcontext context) {
  CUgraphNodeParams node = general(CU_GRAPH_NODE_TYPE_MEMSET, set);
  node.memset.ctx = context;
  return node;
}

Reply get_node(CUgraphNode node, CUgraphNodeType type, const void* target) {
  require(target != nullptr);
  return Client::get().call(Op::kGetNode, node, type);
}

constexpr auto kKernel = CU_GRAPH_NODE_TYPE_KERNEL;
constexpr auto kHost = CU_GRAPH_NODE_TYPE_HOST;
constexpr auto kBatch = CU_GRAPH_NODE_TYPE_BATCH_MEM_OP;

}  // namespace

CUresult manual::cuGraphAddNode_v2(CUgraphNode* made, CUgraph graph, const CUgraphNode* before,
                                   const CUgraphEdgeData* edges, size_t count, CUgraphNodeParams* node) {
  require(made != nullptr);
  Command command(Op::kAddNode, graph, array_of(before, count));
  command.put_array(edges, count);
  Reply reply = send_node(command, given(node));
  *made = reply.payload.get<CUgraphNode>();
  if (node->type == CU_GRAPH_NODE_TYPE_MEM_ALLOC) node->alloc.dptr = reply.payload.get<CUdeviceptr>();
  if (node->type == CU_GRAPH_NODE_TYPE_CONDITIONAL) {
    node->conditional.phGraph_out =
        reinterpret_cast<CUgraph*>(per_process<NodeStorages>().keep(*made, reply.payload.get_array()).bytes.data());
  }
  return CUDA_SUCCESS;
}

CUresult manual::cuGraphAddNode(CUgraphNode* made, CUgraph graph, const CUgraphNode* before, size_t count,
                                CUgraphNodeParams* node) {
  return manual::cuGraphAddNode_v2(made, graph, before, nullptr, count, node);
}

CUresult manual::cuGraphAddKernelNode(CUgraphNode* made, CUgraph graph, const CUgraphNode* before, size_t count,
                                      const CUDA_KERNEL_NODE_PARAMS_v1* kernel) {
  return add_node(made, graph, before, count, general(kKernel, kernel));
}

CUresult manual::cuGraphAddKernelNode_v2(CUgraphNode* made, CUgraph graph, const CUgraphNode* before, size_t count,
                                         const CUDA_KERNEL_NODE_PARAMS* kernel) {
  return add_node(made, graph, before, count, general(kKernel, kernel));
}

CUresult manual::cuGraphAddMemcpyNode(CUgraphNode* made, CUgraph graph, const CUgraphNode* before, size_t count,
                                      const CUDA_MEMCPY3D* copy, CUcontext context) {
  return add_node(made, graph, before, count, general(copy, context));
}

CUresult manual::cuGraphAddMemsetNode(CUgraphNode* made, CUgraph graph, const CUgraphNode* before, size_t count,
                                      const CUDA_MEMSET_NODE_PARAMS* set, CUcontext context) {
  return add_node(made, graph, before, count, general(set, context));
}

CUresult manual::cuGraphAddHostNode(CUgraphNode* made, CUgraph graph, const CUgraphNode* before, size_t count,
                                    const CUDA_HOST_NODE_PARAMS* host) {
  return add_node(made, graph, before, count, general(kHost, host));
}

CUresult manual::cuGraphAddBatchMemOpNode(CUgraphNode* made, CUgraph graph, const CUgraphNode* before, size_t count,
                                          const CUDA_BATCH_MEM_OP_NODE_PARAMS* batch) {
  return add_node(made, graph, before, count, general(kBatch, batch));
}

CUresult manual::cuGraphAddMemAllocNode(CUgraphNode* made, CUgraph graph, const CUgraphNode* before, size_t count,
                                        CUDA_MEM_ALLOC_NODE_PARAMS* allocation) {
  CUgraphNodeParams node = general(CU_GRAPH_NODE_TYPE_MEM_ALLOC, allocation);
  check(manual::cuGraphAddNode(made, graph, before, count, &node));
  allocation->dptr = node.alloc.dptr;
  return CUDA_SUCCESS;
}

CUresult manual::cuGraphNodeSetParams(CUgraphNode node, CUgraphNodeParams* params) {
  return set_node({}, node, given(params));
}

CUresult manual::cuGraphKernelNodeSetParams(CUgraphNode node, const CUDA_KERNEL_NODE_PARAMS_v1* kernel) {
  return set_node({}, node, general(kKernel, kernel));
}

CUresult manual::cuGraphKernelNodeSetParams_v2(CUgraphNode node, const CUDA_KERNEL_NODE_PARAMS* kernel) {
  return set_node({}, node, general(kKernel, kernel));
}

CUresult manual::cuGraphMemcpyNodeSetParams(CUgraphNode node, const CUDA_MEMCPY3D* copy) {
  return set_node({}, node, general(copy, nullptr));
}

CUresult manual::cuGraphMemsetNodeSetParams(CUgraphNode node, const CUDA_MEMSET_NODE_PARAMS* set) {
  return set_node({}, node, general(set, nullptr));
}

CUresult manual::cuGraphHostNodeSetParams(CUgraphNode node, const CUDA_HOST_NODE_PARAMS* host) {
  return set_node({}, node, general(kHost, host));
}

CUresult manual::cuGraphBatchMemOpNodeSetParams(CUgraphNode node, const CUDA_BATCH_MEM_OP_NODE_PARAMS* batch) {
  return set_node({}, node, general(kBatch, batch));
}

CUresult manual::cuGraphExecNodeSetParams(CUgraphExec graph, CUgraphNode node, CUgraphNodeParams* params) {
  return set_node(graph, node, given(params));
}

CUresult manual::cuGraphExecKernelNodeSetParams(CUgraphExec graph, CUgraphNode node,
                                                const CUDA_KERNEL_NODE_PARAMS_v1* kernel) {
  return set_node(graph, node, general(kKernel, kernel));
}

CUresult manual::cuGraphExecKernelNodeSetParams_v2(CUgraphExec graph, CUgraphNode node,
                                                   const CUDA_KERNEL_NODE_PARAMS* kernel) {
  return set_node(graph, node, general(kKernel, kernel));
}

CUresult manual::cuGraphExecMemcpyNodeSetParams(CUgraphExec graph, CUgraphNode node, const CUDA_MEMCPY3D* copy,
                                                CUcontext context) {
  return set_node(graph, node, general(copy, context));
}

CUresult manual::cuGraphExecMemsetNodeSetParams(CUgraphExec graph, CUgraphNode node, const CUDA_MEMSET_NODE_PARAMS* set,
                                                CUcontext context) {
  return set_node(graph, node, general(set, context));
}

CUresult manual::cuGraphExecHostNodeSetParams(CUgraphExec graph, CUgraphNode node, const CUDA_HOST_NODE_PARAMS* host) {
  return set_node(graph, node, general(kHost, host));
}

CUresult manual::cuGraphExecBatchMemOpNodeSetParams(CUgraphExec graph, CUgraphNode node,
                                                    const CUDA_BATCH_MEM_OP_NODE_PARAMS* batch) {
  return set_node(graph, node, general(kBatch, batch));
}

CUresult manual::cuGraphKernelNodeGetParams_v2(CUgraphNode node, CUDA_KERNEL_NODE_PARAMS* kernel) {
  Reply reply = get_node(node, kKernel, kernel);
  *kernel = reply.payload.get<CUDA_KERNEL_NODE_PARAMS>();
  NodeStorage& storage = per_process<NodeStorages>().keep(node, reply.payload.get_array());
  const Parameters parameters =
      parameters_of(kernel->func != nullptr ? kernel->func : reinterpret_cast<CUfunction>(kernel->kern));
  storage.pointers.clear();
  for (const Parameter& parameter : *parameters) storage.pointers.push_back(&storage.bytes[parameter.offset]);
  kernel->kernelParams = storage.pointers.data();
  kernel->extra = nullptr;
  return CUDA_SUCCESS;
}

CUresult manual::cuGraphKernelNodeGetParams(CUgraphNode node, CUDA_KERNEL_NODE_PARAMS_v1* kernel) {
  CUDA_KERNEL_NODE_PARAMS newer{};
  check(manual::cuGraphKernelNodeGetParams_v2(node, &newer));
  std::memcpy(&given(kernel), &newer, sizeof *kernel);
  return CUDA_SUCCESS;
}

CUresult manual::cuGraphHostNodeGetParams(CUgraphNode node, CUDA_HOST_NODE_PARAMS* host) {
  const auto gate = get_node(node, kHost, host).payload.get<uint32_t>();
  *host = HostFunctions::get().given_for(gate);
  return CUDA_SUCCESS;
}

CUresult manual::cuGraphMemAllocNodeGetParams(CUgraphNode node, CUDA_MEM_ALLOC_NODE_PARAMS* allocation) {
  Reply reply = get_node(node, CU_GRAPH_NODE_TYPE_MEM_ALLOC, allocation);
  *allocation = reply.payload.get<CUDA_MEM_ALLOC_NODE_PARAMS>();
  allocation->accessDescs = reinterpret_cast<CUmemAccessDesc*>(
      per_process<NodeStorages>().keep(node, reply.payload.get_array()).bytes.data());
  return CUDA_SUCCESS;
}

CUresult manual::cuGraphBatchMemOpNodeGetParams(CUgraphNode node, CUDA_BATCH_MEM_OP_NODE_PARAMS* batch) {
  Reply reply = get_node(node, kBatch, batch);
  *batch = reply.payload.get<CUDA_BATCH_MEM_OP_NODE_PARAMS>();
  batch->paramArray = reinterpret_cast<CUstreamBatchMemOpParams*>(
      per_process<NodeStorages>().keep(node, reply.payload.get_array()).bytes.data());
  return CUDA_SUCCESS;
}

}  // namespace calrun::shim::cuda
