// From a node's parameters to the node.

#include "tests/cuda/driver/graphs.h"
#include "tests/cuda/driver/modules.h"

namespace calrun::test_driver {
namespace {

std::shared_ptr<Graph> child_for(const CUDA_CHILD_GRAPH_NODE_PARAMS& child) {
  auto graph = lookup<Graph>(child.graph);
  if (child.ownership == CU_GRAPH_CHILD_GRAPH_OWNERSHIP_CLONE) return clone_graph(*graph, Counted::kNo);
  require(child.ownership == CU_GRAPH_CHILD_GRAPH_OWNERSHIP_MOVE && !graph->parent);
  require(!graph->contains(CU_GRAPH_NODE_TYPE_CONDITIONAL), CUDA_ERROR_NOT_SUPPORTED);
  return graph;
}

Operation conditional_operation(const CUDA_CONDITIONAL_NODE_PARAMS& given) {
  const auto condition = find_condition(given.handle);
  Context& context = given_or_current_context(given.ctx);
  require(condition && !condition->has_node && condition->context == &context);
  require(static_cast<unsigned>(given.type) <= CU_GRAPH_COND_TYPE_SWITCH && given.size > 0);
  require(given.type == CU_GRAPH_COND_TYPE_SWITCH || given.size <= (given.type == CU_GRAPH_COND_TYPE_IF ? 2 : 1));
  Operation operation(CU_GRAPH_NODE_TYPE_CONDITIONAL, &context);
  operation.parameters.conditional = given;
  operation.storage = condition;
  return operation;
}

}  // namespace

Operation node_operation(const CUgraphNodeParams& parameters) {
  switch (parameters.type) {
    case CU_GRAPH_NODE_TYPE_KERNEL: {
      const CUDA_KERNEL_NODE_PARAMS_v3& launch = parameters.kernel;
      require(launch.func || launch.kern);
      // The context is documented to be ignored beside a function.
      return kernel_operation(launch,
                              launch.ctx && !try_lookup<Function>(launch.func) ? &usable_context(launch.ctx) : nullptr);
    }
    case CU_GRAPH_NODE_TYPE_MEMCPY:
      return copy_operation(parameters.memcpy.copyParams, given_or_current_context(parameters.memcpy.copyCtx));
    case CU_GRAPH_NODE_TYPE_MEMSET:
      return memset_operation(parameters.memset, given_or_current_context(parameters.memset.ctx));
    case CU_GRAPH_NODE_TYPE_HOST:
      return host_operation(parameters.host.fn, parameters.host.userData);
    case CU_GRAPH_NODE_TYPE_WAIT_EVENT:
    case CU_GRAPH_NODE_TYPE_EVENT_RECORD:
      return event_operation(parameters.type, parameters.eventWait.event);
    case CU_GRAPH_NODE_TYPE_MEM_ALLOC:
      return allocation_operation(parameters.alloc);
    case CU_GRAPH_NODE_TYPE_MEM_FREE:
      return free_operation(parameters.free.dptr);
    case CU_GRAPH_NODE_TYPE_BATCH_MEM_OP:
      return batch_operation(parameters.memOp.paramArray, parameters.memOp.count,
                             given_or_current_context(parameters.memOp.ctx));
    case CU_GRAPH_NODE_TYPE_CONDITIONAL:
      return conditional_operation(parameters.conditional);
    case CU_GRAPH_NODE_TYPE_GRAPH:
    case CU_GRAPH_NODE_TYPE_EMPTY:
      return Operation(parameters.type);
    default:
      fail(CUDA_ERROR_INVALID_VALUE);
  }
}

void set_node_parameters(Node& node, const CUgraphNodeParams& parameters) {
  const CUgraphNodeType type = node.type();
  require(type != CU_GRAPH_NODE_TYPE_MEM_ALLOC && type != CU_GRAPH_NODE_TYPE_MEM_FREE &&
              type != CU_GRAPH_NODE_TYPE_CONDITIONAL,
          CUDA_ERROR_NOT_SUPPORTED);
  if (type == CU_GRAPH_NODE_TYPE_GRAPH) {
    const auto child = child_for(parameters.graph);
    destroy(*std::exchange(node.bodies, {}).front());
    node.body_handles.clear();
    adopt_body(node, child);
  }
  Operation changed = node_operation(parameters);
  changed.attributes = node.operation.attributes;
  node.operation = std::move(changed);
}

CUgraphNodeParams create_node(CUgraphNode* handle, CUgraph graph_handle, const CUgraphNode* after, size_t count,
                              CUgraphNodeParams parameters, const CUgraphEdgeData* edge_data) {
  require(handle);
  Graph& graph = *lookup<Graph>(graph_handle);
  std::vector<Edge> edges = edges_from(graph, after, edge_data, count);
  const bool is_child = parameters.type == CU_GRAPH_NODE_TYPE_GRAPH;
  require(!is_child || parameters.graph.graph != graph_handle);
  const auto child = is_child ? child_for(parameters.graph) : nullptr;
  Node& node = add_node(graph, std::move(edges), node_operation(parameters));
  if (child) adopt_body(node, child);
  if (node.type() == CU_GRAPH_NODE_TYPE_MEM_ALLOC) parameters.alloc.dptr = node.operation.parameters.alloc.dptr;
  if (node.type() == CU_GRAPH_NODE_TYPE_CONDITIONAL) {
    find_condition(parameters.conditional.handle)->has_node = true;
    while (node.bodies.size() < parameters.conditional.size) adopt_body(node, new_graph(Counted::kNo));
    parameters.conditional.phGraph_out = node.body_handles.data();
  }
  *handle = node.handle();
  return parameters;
}

}  // namespace calrun::test_driver
