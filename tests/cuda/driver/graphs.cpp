// Graphs, their edges and the queries about them.

#include "tests/cuda/driver/graphs.h"

#include <array>

namespace calrun::test_driver {
namespace {

Node& node_of(const Graph& graph, CUgraphNode handle) {
  Node& node = *lookup<Node>(handle);
  require(node.graph == &graph);
  return node;
}

struct FullEdge {
  CUgraphNode from;
  CUgraphNode to;
  CUgraphEdgeData data;
};

std::vector<FullEdge> edges_into(const Node& node) {
  std::vector<FullEdge> edges;
  for (const Edge& edge : node.dependencies) edges.push_back({edge.from->handle(), node.handle(), edge.data});
  return edges;
}

std::vector<FullEdge> all_edges(const Graph& graph) {
  std::vector<FullEdge> edges;
  for (const auto& node : graph.nodes) {
    for (const FullEdge& edge : edges_into(*node)) edges.push_back(edge);
  }
  return edges;
}

// The convention of all these queries: without arrays they count, and the room that is left over is cleared.
void list_edges(const std::vector<FullEdge>& edges, CUgraphNode* from, CUgraphNode* to, CUgraphEdgeData* data,
                size_t* count) {
  require(count && (from || to || !data));
  for (size_t i = 0; (from || to) && i < *count; ++i) {
    const FullEdge edge = i < edges.size() ? edges[i] : FullEdge{};
    require(data || edge.data == CUgraphEdgeData{}, CUDA_ERROR_LOSSY_QUERY);
    if (from) from[i] = edge.from;
    if (to) to[i] = edge.to;
    if (data) data[i] = edge.data;
  }
  *count = from || to ? std::min(*count, edges.size()) : edges.size();
}

void list_nodes(CUgraph graph, bool roots_only, CUgraphNode* nodes, size_t* count) {
  std::vector<FullEdge> chosen;
  for (const auto& node : lookup<Graph>(graph)->nodes) {
    if (!roots_only || node->dependencies.empty()) chosen.push_back({node->handle(), nullptr, {}});
  }
  list_edges(chosen, nodes, nullptr, nullptr, count);
}

auto edge_from(const Node& from) {
  return [&from](const Edge& edge) { return edge.from == &from; };
}

void check_edge(const Edge& edge, CUgraphNodeType to) {
  require(edge.data == CUgraphEdgeData{edge.data.from_port, 0, edge.data.type, {}});
  require(edge.data.from_port <= CU_GRAPH_KERNEL_NODE_PORT_LAUNCH_ORDER);
  require(edge.data.type <= CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC);
  require(edge.data == CUgraphEdgeData{} || edge.from->type() == CU_GRAPH_NODE_TYPE_KERNEL);
  require(edge.data.type == CU_GRAPH_DEPENDENCY_TYPE_DEFAULT || to == CU_GRAPH_NODE_TYPE_KERNEL);
}

void print_dot(FILE* file, const Graph& graph) {
  constexpr std::array kTypeNames = {"KERNEL",    "MEMCPY",     "MEMSET",       "HOST",       "GRAPH",
                                     "EMPTY",     "WAIT_EVENT", "EVENT_RECORD", "",           "",
                                     "MEM_ALLOC", "MEM_FREE",   "BATCH_MEM_OP", "CONDITIONAL"};
  fprintf(file, "subgraph cluster_%lx {\n", graph.id);
  for (const auto& node : graph.nodes) {
    fprintf(file, "node_%lx [label=\"%s\"];\n", node->id, kTypeNames[node->type()]);
    for (const Edge& edge : node->dependencies) fprintf(file, "node_%lx -> node_%lx;\n", edge.from->id, node->id);
    for (const auto& body : node->bodies) print_dot(file, *body);
  }
  fputs("}\n", file);
}

}  // namespace

void Node::retire() {
  for (const auto& body : bodies) destroy(*body);
}

void Graph::retire() {
  for (const auto& node : std::exchange(nodes, {})) destroy(*node);
  user_data.clear();
}

bool Graph::contains(CUgraphNodeType type) const {
  return std::any_of(nodes.begin(), nodes.end(), [&](const auto& node) {
    return node->type() == type || (!node->bodies.empty() && node->bodies.front()->contains(type));
  });
}

std::shared_ptr<Graph> new_graph(Counted counted) {
  auto graph = std::make_shared<Graph>();
  publish(graph, nullptr, counted);
  return graph;
}

std::shared_ptr<Graph> clone_graph(const Graph& original, Counted counted) {
  require(!original.is_unique(), CUDA_ERROR_NOT_SUPPORTED);
  auto clone = new_graph(counted);
  clone->user_data = original.user_data;
  std::map<const Node*, Node*> copies;
  for (const auto& node : original.nodes) {
    Node& copy = *(copies[node.get()] = &add_node(*clone, {}, node->operation));
    copy.cloned_from = node->id;
    for (const auto& body : node->bodies) adopt_body(copy, clone_graph(*body, Counted::kNo));
  }
  for (const auto& node : original.nodes) {
    for (const Edge& edge : node->dependencies)
      copies[node.get()]->dependencies.push_back({copies[edge.from], edge.data});
  }
  return clone;
}

std::vector<Edge> edges_from(const Graph& graph, const CUgraphNode* nodes, const CUgraphEdgeData* data, size_t count) {
  require(count == 0 || (nodes && std::set(nodes, nodes + count).size() == count));
  std::vector<Edge> edges;
  for (size_t i = 0; i < count; ++i) edges.push_back({&node_of(graph, nodes[i]), data ? data[i] : CUgraphEdgeData{}});
  return edges;
}

Node& add_node(Graph& graph, std::vector<Edge> dependencies, Operation operation) {
  const CUgraphNodeType type = operation.parameters.type;
  for (const Edge& edge : dependencies) check_edge(edge, type);
  if (type == CU_GRAPH_NODE_TYPE_MEM_FREE) {
    for (const auto& other : graph.nodes) {
      require(other->type() != type || other->operation.parameters.free.dptr != operation.parameters.free.dptr);
    }
  }
  const auto node = graph.nodes.emplace_back(std::make_shared<Node>());
  node->graph = &graph;
  node->operation = std::move(operation);
  node->dependencies = std::move(dependencies);
  publish(node, nullptr, Counted::kNo);
  return *node;
}

void adopt_body(Node& node, const std::shared_ptr<Graph>& body) {
  body->parent = &node;
  node.bodies.push_back(body);
  node.body_handles.push_back(body->handle());
}

void cuGraphCreate(CUgraph* graph, unsigned flags) {
  require(graph && flags == 0);
  *graph = new_graph(Counted::kYes)->handle();
}

void cuGraphDestroy(CUgraph handle) {
  const auto graph = lookup<Graph>(handle);
  require(!graph->parent);
  require(!graph->being_captured, CUDA_ERROR_ILLEGAL_STATE);
  destroy(*graph);
}

void cuGraphClone(CUgraph* clone, CUgraph original) {
  require(clone);
  *clone = clone_graph(*lookup<Graph>(original), Counted::kYes)->handle();
}

void cuGraphNodeFindInClone(CUgraphNode* found, CUgraphNode original, CUgraph clone) {
  const auto& nodes = lookup<Graph>(clone)->nodes;
  const uint64_t id = lookup<Node>(original)->id;
  const auto copy = std::find_if(nodes.begin(), nodes.end(), [&](const auto& node) { return node->cloned_from == id; });
  require(copy != nodes.end());
  required(found) = (*copy)->handle();
}

void cuGraphDestroyNode(CUgraphNode handle) {
  const auto node = lookup<Node>(handle);
  require(!node->graph->has_memory_nodes(), CUDA_ERROR_NOT_SUPPORTED);
  require(!node->graph->being_captured, CUDA_ERROR_ILLEGAL_STATE);
  for (const auto& other : node->graph->nodes) std::erase_if(other->dependencies, edge_from(*node));
  std::erase(node->graph->nodes, node);
  destroy(*node);
}

void cuGraphNodeGetType(CUgraphNode node, CUgraphNodeType* type) { required(type) = lookup<Node>(node)->type(); }
void cuGraphGetNodes(CUgraph graph, CUgraphNode* nodes, size_t* count) { list_nodes(graph, false, nodes, count); }
void cuGraphGetRootNodes(CUgraph graph, CUgraphNode* nodes, size_t* count) { list_nodes(graph, true, nodes, count); }

void cuGraphGetEdges_v2(CUgraph graph, CUgraphNode* from, CUgraphNode* to, CUgraphEdgeData* data, size_t* count) {
  require(!from == !to);
  list_edges(all_edges(*lookup<Graph>(graph)), from, to, data, count);
}

void cuGraphNodeGetDependencies_v2(CUgraphNode node, CUgraphNode* nodes, CUgraphEdgeData* data, size_t* count) {
  list_edges(edges_into(*lookup<Node>(node)), nodes, nullptr, data, count);
}

void cuGraphNodeGetDependentNodes_v2(CUgraphNode node, CUgraphNode* nodes, CUgraphEdgeData* data, size_t* count) {
  std::vector<FullEdge> edges = all_edges(*lookup<Node>(node)->graph);
  std::erase_if(edges, [&](const FullEdge& edge) { return edge.from != node; });
  list_edges(edges, nullptr, nodes, data, count);
}

void cuGraphAddDependencies_v2(CUgraph handle, const CUgraphNode* from, const CUgraphNode* to,
                               const CUgraphEdgeData* data, size_t count) {
  const Graph& graph = *lookup<Graph>(handle);
  require(count == 0 || (from && to));
  for (size_t i = 0; i < count; ++i) {
    const Edge edge{&node_of(graph, from[i]), data ? data[i] : CUgraphEdgeData{}};
    Node& node = node_of(graph, to[i]);
    check_edge(edge, node.type());
    require(edge.from != &node &&
            std::none_of(node.dependencies.begin(), node.dependencies.end(), edge_from(*edge.from)));
    node.dependencies.push_back(edge);
  }
}

void cuGraphRemoveDependencies_v2(CUgraph handle, const CUgraphNode* from, const CUgraphNode* to,
                                  const CUgraphEdgeData* data, size_t count) {
  const Graph& graph = *lookup<Graph>(handle);
  require(count == 0 || (from && to));
  require(!graph.has_memory_nodes(), CUDA_ERROR_NOT_SUPPORTED);
  for (size_t i = 0; i < count; ++i) {
    const Edge unwanted{&node_of(graph, from[i]), data ? data[i] : CUgraphEdgeData{}};
    const auto matches = [&](const Edge& edge) { return edge.from == unwanted.from && edge.data == unwanted.data; };
    require(std::erase_if(node_of(graph, to[i]).dependencies, matches) > 0);
  }
}

void cuGraphGetEdges(CUgraph graph, CUgraphNode* from, CUgraphNode* to, size_t* count) {
  test_driver::cuGraphGetEdges_v2(graph, from, to, nullptr, count);
}

void cuGraphNodeGetDependencies(CUgraphNode node, CUgraphNode* nodes, size_t* count) {
  test_driver::cuGraphNodeGetDependencies_v2(node, nodes, nullptr, count);
}

void cuGraphNodeGetDependentNodes(CUgraphNode node, CUgraphNode* nodes, size_t* count) {
  test_driver::cuGraphNodeGetDependentNodes_v2(node, nodes, nullptr, count);
}

void cuGraphAddDependencies(CUgraph graph, const CUgraphNode* from, const CUgraphNode* to, size_t count) {
  test_driver::cuGraphAddDependencies_v2(graph, from, to, nullptr, count);
}

void cuGraphRemoveDependencies(CUgraph graph, const CUgraphNode* from, const CUgraphNode* to, size_t count) {
  test_driver::cuGraphRemoveDependencies_v2(graph, from, to, nullptr, count);
}

void cuGraphDebugDotPrint(CUgraph handle, const char* path, unsigned /*flags*/) {
  const Graph& graph = *lookup<Graph>(handle);
  require(path);
  FILE* file = fopen(path, "we");
  require(file, CUDA_ERROR_OPERATING_SYSTEM);
  fputs("digraph dot {\n", file);
  print_dot(file, graph);
  fputs("}\n", file);
  fclose(file);
}

}  // namespace calrun::test_driver
