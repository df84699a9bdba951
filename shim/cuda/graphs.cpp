// Whole graphs: their shape, instantiation and user objects.

#include <fstream>

#include "shim/cuda/host_functions.h"
#include "shim/cuda/marshallers.h"

namespace calrun::shim::cuda {
namespace {

// Fills as many as there is room for, and clears the rest of the room.
template <class Element>
void fill_room(Element* room, size_t capacity, std::span<const Element> found) {
  if (room == nullptr) return;
  std::fill_n(room, capacity, Element{});
  std::copy_n(found.begin(), std::min(capacity, found.size()), room);
}

CUresult list(NodeList what, const void* subject, size_t* count, CUgraphNode* nodes, CUgraphNode* ends = nullptr,
              CUgraphEdgeData* edges = nullptr) {
  require(count != nullptr && (edges == nullptr || nodes != nullptr));
  require(what != NodeList::kEdges || (nodes == nullptr) == (ends == nullptr));
  Reply reply = Client::get().call(Op::kListNodes, what, subject);
  const auto found = reply.payload.get_array<CUgraphNode>();
  const auto found_ends = reply.payload.get_array<CUgraphNode>();
  const auto found_edges = reply.payload.get_array<CUgraphEdgeData>();
  require(nodes == nullptr || edges != nullptr || are_plain(found_edges), CUDA_ERROR_LOSSY_QUERY);
  fill_room(nodes, *count, found);
  fill_room(ends, *count, found_ends);
  fill_room(edges, *count, found_edges);
  *count = nodes == nullptr ? found.size() : std::min(*count, found.size());
  return CUDA_SUCCESS;
}

}  // namespace

CUresult manual::cuGraphGetNodes(CUgraph graph, CUgraphNode* nodes, size_t* count) {
  return list(NodeList::kNodes, graph, count, nodes);
}

CUresult manual::cuGraphGetRootNodes(CUgraph graph, CUgraphNode* nodes, size_t* count) {
  return list(NodeList::kRoots, graph, count, nodes);
}

CUresult manual::cuGraphGetEdges(CUgraph graph, CUgraphNode* from, CUgraphNode* to, size_t* count) {
  return list(NodeList::kEdges, graph, count, from, to);
}

CUresult manual::cuGraphGetEdges_v2(CUgraph graph, CUgraphNode* from, CUgraphNode* to, CUgraphEdgeData* edges,
                                    size_t* count) {
  return list(NodeList::kEdges, graph, count, from, to, edges);
}

CUresult manual::cuGraphNodeGetDependencies(CUgraphNode node, CUgraphNode* nodes, size_t* count) {
  return list(NodeList::kDependencies, node, count, nodes);
}

CUresult manual::cuGraphNodeGetDependencies_v2(CUgraphNode node, CUgraphNode* nodes, CUgraphEdgeData* edges,
                                               size_t* count) {
  return list(NodeList::kDependencies, node, count, nodes, nullptr, edges);
}

CUresult manual::cuGraphNodeGetDependentNodes(CUgraphNode node, CUgraphNode* nodes, size_t* count) {
  return list(NodeList::kDependants, node, count, nodes);
}

CUresult manual::cuGraphNodeGetDependentNodes_v2(CUgraphNode node, CUgraphNode* nodes, CUgraphEdgeData* edges,
                                                 size_t* count) {
  return list(NodeList::kDependants, node, count, nodes, nullptr, edges);
}

CUresult manual::cuGraphInstantiateWithParams(CUgraphExec* executable, CUgraph graph,
                                              CUDA_GRAPH_INSTANTIATE_PARAMS* params) {
  CUDA_GRAPH_INSTANTIATE_PARAMS sent = given(params);
  sent.hUploadStream = Thread::get().resolve(sent.hUploadStream);
  sent.hErrNode_out = nullptr;
  sent.result_out = CUDA_GRAPH_INSTANTIATE_ERROR;
  const CUresult status = forward::cuGraphInstantiateWithParams(executable, graph, &sent);
  params->hErrNode_out = sent.hErrNode_out;
  params->result_out = sent.result_out;
  return status;
}

CUresult manual::cuGraphInstantiate_v2(CUgraphExec* executable, CUgraph graph, CUgraphNode* error_node, char* log,
                                       size_t log_size) {
  CUDA_GRAPH_INSTANTIATE_PARAMS params{};
  const CUresult status = manual::cuGraphInstantiateWithParams(executable, graph, &params);
  set_if_given(error_node, params.hErrNode_out);
  if (log_size != 0) set_if_given(log, '\0');
  return status;
}

CUresult manual::cuGraphInstantiate(CUgraphExec* executable, CUgraph graph, CUgraphNode* error_node, char* log,
                                    size_t log_size) {
  return manual::cuGraphInstantiate_v2(executable, graph, error_node, log, log_size);
}

CUresult manual::cuGraphExecUpdate(CUgraphExec executable, CUgraph graph, CUgraphNode* error_node,
                                   CUgraphExecUpdateResult* result) {
  CUgraphExecUpdateResultInfo info{CU_GRAPH_EXEC_UPDATE_ERROR, nullptr, nullptr};
  const CUresult status = forward::cuGraphExecUpdate_v2(executable, graph, &info);
  set_if_given(error_node, info.errorNode);
  set_if_given(result, info.result);
  return status;
}

CUresult manual::cuGraphDebugDotPrint(CUgraph graph, const char* path, unsigned flags) {
  require(path != nullptr);
  Reply reply = Client::get().call(Op::kPrintGraph, graph, flags);
  std::ofstream file(path);
  file << reply.payload.get_text() << std::flush;
  return file ? CUDA_SUCCESS : CUDA_ERROR_OPERATING_SYSTEM;
}

CUresult manual::cuUserObjectCreate(CUuserObject* object, void* data, CUhostFn destroy, unsigned references,
                                    unsigned flags) {
  require(object != nullptr && destroy != nullptr);
  HostFunctions::get().add({.retire = [destroy, data] { destroy(data); }}, [&](uint32_t gate) {
    *object = Client::get().call(Op::kCreateUserObject, gate, references, flags).payload.get<CUuserObject>();
  });
  return CUDA_SUCCESS;
}

}  // namespace calrun::shim::cuda
