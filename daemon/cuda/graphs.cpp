// Whole graphs: their shape, instantiation and user objects.

#include <sys/mman.h>

#include <fstream>

#include "daemon/cuda/marshallers.h"
#include "protocol/base/descriptor.h"
#include "protocol/base/text.h"

namespace calrun::worker::cuda {
namespace {

void borrow_node(Client& client, CUgraphNode node, CUgraph graph) {
  client.objects.borrow(key_of<CUgraphNode>(node), key_of<CUgraph>(graph));
}

CUresult list_nodes(NodeList list, uint64_t handle, CUgraphNode* nodes, CUgraphNode* ends, CUgraphEdgeData* edges,
                    size_t* count) {
  auto* graph = reinterpret_cast<CUgraph>(handle);
  auto* node = reinterpret_cast<CUgraphNode>(handle);
  switch (list) {
    case NodeList::kNodes:
      return driver().cuGraphGetNodes(graph, nodes, count);
    case NodeList::kRoots:
      return driver().cuGraphGetRootNodes(graph, nodes, count);
    case NodeList::kEdges:
      return driver().cuGraphGetEdges_v2(graph, nodes, ends, edges, count);
    case NodeList::kDependencies:
      return driver().cuGraphNodeGetDependencies_v2(node, nodes, edges, count);
    case NodeList::kDependants:
      return driver().cuGraphNodeGetDependentNodes_v2(node, nodes, edges, count);
  }
  throw ProtocolError("unknown list of nodes");
}

// The object table's state for a user object is how many references the client has. Graphs may have more.
unsigned& references_to(Client& client, CUuserObject object) {
  return client.objects.get(key_of<CUuserObject>(object)).as<unsigned>();
}

}  // namespace

int32_t handlers::ListNodes(Client& client, Request& request) {
  const auto list = request.in.get<NodeList>();
  ObjectKey subject{list < NodeList::kDependencies ? kKindOf<CUgraph> : kKindOf<CUgraphNode>,
                    request.in.get<uint64_t>()};
  client.objects.get(subject);
  size_t count = 0;
  check(list_nodes(list, subject.value, nullptr, nullptr, nullptr, &count));
  std::vector<CUgraphNode> nodes(count);
  std::vector<CUgraphNode> ends(count);
  std::vector<CUgraphEdgeData> edges(count);
  if (count != 0) check(list_nodes(list, subject.value, nodes.data(), ends.data(), edges.data(), &count));
  // A node's neighbours belong to its graph.
  if (const auto& graph = client.objects.get(subject).parent; subject.kind == kKindOf<CUgraphNode> && graph)
    subject = graph->key;
  for (const auto* found : {&nodes, &ends}) {
    for (CUgraphNode node : *found) client.objects.borrow(key_of<CUgraphNode>(node), subject);
  }
  put(request.out, nodes, ends, edges);
  return CUDA_SUCCESS;
}

// The client writes the file, so that its directory, mask and descriptors apply.
int32_t handlers::PrintGraph(Client& client, Request& request) {
  auto* graph = for_driver<CUgraph>(client, request.in.get<CUgraph>());
  const Descriptor file(memfd_create("calrun-graph", MFD_CLOEXEC));
  const std::string path = text("/proc/self/fd/{}", file.get());
  check(driver().cuGraphDebugDotPrint(graph, path.c_str(), request.in.get<unsigned>()));
  std::ifstream printed(path);
  put(request.out, std::string(std::istreambuf_iterator<char>(printed), {}));
  return CUDA_SUCCESS;
}

CUresult custom::cuGraphInstantiateWithParams(Client& client, CUgraphExec* made, CUgraph graph,
                                              CUDA_GRAPH_INSTANTIATE_PARAMS* params) {
  BlockingCalls::require_own_thread();
  const bool uploads = (given(params).flags & CUDA_GRAPH_INSTANTIATE_FLAG_UPLOAD) != 0;
  params->hUploadStream = uploads ? client.enqueue_on(params->hUploadStream).real : nullptr;
  params->hErrNode_out = nullptr;
  to_driver<CUgraph>(client, graph);
  const CUresult status = blocking([&] { return driver().cuGraphInstantiateWithParams(made, graph, params); });
  if (status == CUDA_SUCCESS) {
    client.objects.own(key_of<CUgraphExec>(*made), [&client, handle = *made] {
      client.pool_charges.forget_executable(handle);
      return driver().cuGraphExecDestroy(handle);
    });
    client.pool_charges.add_executable(*made, graph);
  }
  borrow_node(client, params->hErrNode_out, graph);
  return status;
}

CUresult custom::cuGraphInstantiateWithFlags(Client& client, CUgraphExec* made, CUgraph graph,
                                             unsigned long long flags) {
  require((flags & CUDA_GRAPH_INSTANTIATE_FLAG_UPLOAD) == 0);
  CUDA_GRAPH_INSTANTIATE_PARAMS params{flags, nullptr, nullptr, {}};
  return custom::cuGraphInstantiateWithParams(client, made, graph, &params);
}

CUresult custom::cuGraphExecUpdate_v2(Client& client, CUgraphExec target, CUgraph graph,
                                      CUgraphExecUpdateResultInfo* result) {
  given(result) = {};
  const CUresult status = driver().cuGraphExecUpdate_v2(for_driver<CUgraphExec>(client, target),
                                                        for_driver<CUgraph>(client, graph), result);
  if (status == CUDA_SUCCESS) client.pool_charges.add_executable(target, graph);
  borrow_node(client, result->errorNode, graph);
  borrow_node(client, result->errorFromNode, graph);
  return status;
}

// The driver counts all clients together, so only one that has allocated in a graph is told its figures.
CUresult custom::cuDeviceGetGraphMemAttribute(Client& client, CUdevice device, CUgraphMem_attribute attribute,
                                              void* value) {
  check(driver().cuDeviceGetGraphMemAttribute(client.device(device).handle, attribute, value));
  if (!client.has_memory_of_graphs()) *static_cast<cuuint64_t*>(value) = 0;
  return CUDA_SUCCESS;
}

CUresult custom::cuGraphNodeFindInClone(Client& client, CUgraphNode* found, CUgraphNode original, CUgraph clone) {
  check(driver().cuGraphNodeFindInClone(found, for_driver<CUgraphNode>(client, original),
                                        for_driver<CUgraph>(client, clone)));
  borrow_node(client, *found, clone);
  return CUDA_SUCCESS;
}

int32_t handlers::CreateUserObject(Client& client, Request& request) {
  const auto gate = request.in.get<uint32_t>();
  const auto references = std::make_shared<unsigned>(request.in.get<unsigned>());
  CUuserObject object = client.host_calls().make_user_object(gate, *references, request.in.get<unsigned>());
  const auto release = [object, references] {
    return *references != 0 ? driver().cuUserObjectRelease(object, *references) : CUDA_SUCCESS;
  };
  client.objects.own(key_of<CUuserObject>(object), release, references);
  put(request.out, object);
  return CUDA_SUCCESS;
}

CUresult custom::cuUserObjectRetain(Client& client, CUuserObject object, unsigned count) {
  unsigned& references = references_to(client, object);
  check(driver().cuUserObjectRetain(object, count));
  references += count;
  return CUDA_SUCCESS;
}

CUresult custom::cuUserObjectRelease(Client& client, CUuserObject object, unsigned count) {
  unsigned& references = references_to(client, object);
  require(count <= references);
  check(driver().cuUserObjectRelease(object, count));
  references -= count;
  return CUDA_SUCCESS;
}

CUresult custom::cuGraphRetainUserObject(Client& client, CUgraph graph, CUuserObject object, unsigned count,
                                         unsigned flags) {
  unsigned& references = references_to(client, object);
  const unsigned moved = (flags & CU_GRAPH_USER_OBJECT_MOVE) != 0 ? count : 0;
  require(moved <= references);
  check(driver().cuGraphRetainUserObject(for_driver<CUgraph>(client, graph), object, count, flags));
  references -= moved;
  return CUDA_SUCCESS;
}

}  // namespace calrun::worker::cuda
