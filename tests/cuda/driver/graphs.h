#pragma once

#include <optional>
#include <span>

#include "tests/cuda/driver/streams.h"

namespace calrun::test_driver {

struct Graph;
struct Node;

struct Edge {
  Node* from;
  CUgraphEdgeData data;
};

inline bool operator==(const CUgraphEdgeData& a, const CUgraphEdgeData& b) { return memcmp(&a, &b, sizeof(a)) == 0; }

struct Condition : Object {
  ~Condition() override;

  Context* context = nullptr;
  unsigned value = 0;
  std::optional<unsigned> value_at_launch;
  bool has_node = false;
};

// Null if there is none. Graphs and their executables keep conditions alive.
std::shared_ptr<Condition> find_condition(CUgraphConditionalHandle handle);

// Runs a user object's destructor when the last reference goes.
struct UserData;
using UserReferences = std::map<std::shared_ptr<UserData>, size_t>;

struct Node : ObjectWith<CUgraphNode, CUDA_ERROR_INVALID_VALUE> {
  void retire() override;

  CUgraphNodeType type() const { return operation.parameters.type; }

  Graph* graph = nullptr;
  Operation operation;
  std::vector<Edge> dependencies;
  // The child graph, or the bodies of a conditional node.
  std::vector<std::shared_ptr<Graph>> bodies;
  std::vector<CUgraph> body_handles;
  uint64_t cloned_from = 0;
};

struct Graph : ObjectWith<CUgraph, CUDA_ERROR_INVALID_VALUE> {
  void retire() override;

  // Looks in child graphs too.
  bool contains(CUgraphNodeType type) const;
  bool has_memory_nodes() const {
    return contains(CU_GRAPH_NODE_TYPE_MEM_ALLOC) || contains(CU_GRAPH_NODE_TYPE_MEM_FREE);
  }
  // Such a graph cannot be cloned, and has one executable at a time.
  bool is_unique() const { return has_memory_nodes() || contains(CU_GRAPH_NODE_TYPE_CONDITIONAL); }

  std::vector<std::shared_ptr<Node>> nodes;
  UserReferences user_data;
  std::vector<std::shared_ptr<Condition>> conditions;
  Node* parent = nullptr;
  bool being_captured = false;
  CUgraphExec last_executable = nullptr;
};

std::shared_ptr<Graph> new_graph(Counted counted);
std::shared_ptr<Graph> clone_graph(const Graph& original, Counted counted);
std::vector<Edge> edges_from(const Graph& graph, const CUgraphNode* nodes, const CUgraphEdgeData* data, size_t count);
Node& add_node(Graph& graph, std::vector<Edge> dependencies, Operation operation);
void adopt_body(Node& node, const std::shared_ptr<Graph>& body);

// Checks the parameters of a node. The bodies of child and conditional nodes are left to the caller.
Operation node_operation(const CUgraphNodeParams& parameters);
// Gives the parameters with their outputs filled in.
CUgraphNodeParams create_node(CUgraphNode* handle, CUgraph graph, const CUgraphNode* after, size_t count,
                              CUgraphNodeParams parameters, const CUgraphEdgeData* edge_data = nullptr);
void set_node_parameters(Node& node, const CUgraphNodeParams& parameters);
void set_executable_parameters(CUgraphExec executable, CUgraphNode node, const CUgraphNodeParams& parameters);

}  // namespace calrun::test_driver
