// An executable graph is a snapshot. A launch puts its nodes in the stream one by one, which is one of the orders that
// the edges allow.

#include "tests/cuda/driver/graphs.h"
#include "tests/cuda/driver/memory.h"

namespace calrun::test_driver {
namespace {

struct Plan {
  struct Step {
    CUgraphNodeType type() const { return operation.parameters.type; }

    CUgraphNode node;
    Operation operation;
    std::vector<size_t> dependencies;
    std::vector<Plan> bodies;
    bool enabled = true;
  };

  // In the graph's order, which pairs them with the nodes of an update.
  std::vector<Step> steps;
  std::vector<size_t> running_order;
  UserReferences user_data;
  // Each with the value that a launch gives it.
  std::vector<std::pair<std::shared_ptr<Condition>, std::optional<unsigned>>> conditions;
};

struct Executable : ObjectWith<CUgraphExec, CUDA_ERROR_INVALID_VALUE> {
  // Launches in flight keep the plan that they started with.
  Plan& plan_to_change() {
    if (plan.use_count() > 1) plan = std::make_shared<Plan>(*plan);
    return *plan;
  }

  std::shared_ptr<Plan> plan;
  cuuint64_t flags = 0;
  Mark last_launch;
};

// Leaves out the steps on a cycle.
std::vector<size_t> running_order_of(const std::vector<Plan::Step>& steps) {
  std::vector<std::vector<size_t>> dependents(steps.size());
  std::vector<size_t> waiting_for(steps.size());
  std::set<size_t> ready;
  for (size_t i = 0; i < steps.size(); ++i) {
    for (const size_t dependency : steps[i].dependencies) dependents[dependency].push_back(i);
    waiting_for[i] = steps[i].dependencies.size();
    if (waiting_for[i] == 0) ready.insert(i);
  }
  std::vector<size_t> order;
  while (!ready.empty()) {
    order.push_back(ready.extract(ready.begin()).value());
    for (const size_t dependent : dependents[order.back()]) {
      if (--waiting_for[dependent] == 0) ready.insert(dependent);
    }
  }
  return order;
}

Plan make_plan(const Graph& graph, CUDA_GRAPH_INSTANTIATE_PARAMS& outcome, bool in_conditional = false) {
  const auto demand = [&](bool condition, CUgraphInstantiateResult result, CUgraphNode node) {
    if (condition) return;
    outcome.result_out = result;
    outcome.hErrNode_out = node;
    fail(CUDA_ERROR_INVALID_VALUE);
  };
  std::map<const Node*, size_t> indices;
  for (const auto& node : graph.nodes) indices.emplace(node.get(), indices.size());
  Plan plan;
  for (const auto& node : graph.nodes) {
    const CUgraphNodeType type = node->type();
    const bool conditional = type == CU_GRAPH_NODE_TYPE_CONDITIONAL;
    const bool on_device = conditional || (type <= CU_GRAPH_NODE_TYPE_EMPTY && type != CU_GRAPH_NODE_TYPE_HOST);
    demand(on_device || !in_conditional, CUDA_GRAPH_INSTANTIATE_NODE_OPERATION_NOT_SUPPORTED, node->handle());
    Plan::Step step{node->handle(), node->operation, {}, {}};
    for (const Edge& edge : node->dependencies) step.dependencies.push_back(indices[edge.from]);
    for (const auto& body : node->bodies)
      step.bodies.push_back(make_plan(*body, outcome, in_conditional || conditional));
    plan.steps.push_back(std::move(step));
  }
  plan.running_order = running_order_of(plan.steps);
  demand(plan.running_order.size() == plan.steps.size(), CUDA_GRAPH_INSTANTIATE_INVALID_STRUCTURE, nullptr);
  plan.user_data = graph.user_data;
  for (const auto& condition : graph.conditions) {
    demand(condition->has_node, CUDA_GRAPH_INSTANTIATE_CONDITIONAL_HANDLE_UNUSED, nullptr);
    plan.conditions.emplace_back(condition, condition->value_at_launch);
  }
  return plan;
}

template <typename PlanType, typename Visit>
void for_each_plan(PlanType& plan, const Visit& visit) {
  visit(plan);
  for (auto& step : plan.steps) {
    for (auto& body : step.bodies) for_each_plan(body, visit);
  }
}

Plan::Step& step_of(Plan& whole, CUgraphNode node) {
  lookup<Node>(node);
  Plan::Step* found = nullptr;
  for_each_plan(whole, [&](Plan& plan) {
    for (Plan::Step& step : plan.steps) {
      if (step.node == node) found = &step;
    }
  });
  return required(found);
}

void run_step(const Plan::Step& step, Context& context);

void run_body(const Plan& body, Context& context) {
  for (const size_t index : body.running_order) run_step(body.steps[index], context);
}

void run_step(const Plan::Step& step, Context& context) {
  if (step.operation.run && step.enabled) step.operation.run(context);
  if (step.type() == CU_GRAPH_NODE_TYPE_GRAPH) run_body(step.bodies.front(), context);
  if (step.type() != CU_GRAPH_NODE_TYPE_CONDITIONAL) return;
  const unsigned& value = std::static_pointer_cast<Condition>(step.operation.storage)->value;
  const CUgraphConditionalNodeType kind = step.operation.parameters.conditional.type;
  if (kind == CU_GRAPH_COND_TYPE_WHILE) {
    while (value != 0 && context.fault == CUDA_SUCCESS) run_body(step.bodies.front(), context);
    return;
  }
  const size_t chosen = kind == CU_GRAPH_COND_TYPE_SWITCH ? value : value == 0;
  if (chosen < step.bodies.size()) run_body(step.bodies[chosen], context);
}

void enqueue_plan(const Plan& plan, Stream& stream, const std::shared_ptr<Plan>& whole) {
  for (const size_t index : plan.running_order) {
    const Plan::Step& step = plan.steps[index];
    const CUgraphNodeParams& parameters = step.operation.parameters;
    switch (step.type()) {
      case CU_GRAPH_NODE_TYPE_GRAPH:
        enqueue_plan(step.bodies.front(), stream, whole);
        break;
      case CU_GRAPH_NODE_TYPE_WAIT_EVENT:
        stream.enqueue(nullptr, {lookup<Event>(parameters.eventWait.event)->mark});
        break;
      case CU_GRAPH_NODE_TYPE_EVENT_RECORD:
        lookup<Event>(parameters.eventRecord.event)->record(stream.enqueue(nullptr));
        break;
      case CU_GRAPH_NODE_TYPE_MEM_ALLOC:
        allocate_pooled(*region_at(parameters.alloc.dptr));
        break;
      case CU_GRAPH_NODE_TYPE_MEM_FREE:
        free_pooled(region_holding(parameters.free.dptr, 1), &stream);
        break;
      default:
        stream.enqueue([&step, whole](Context& context) { run_step(step, context); });
    }
  }
}

void free_leftovers(const Plan& plan, Stream& stream, bool allowed) {
  for (const Plan::Step& step : plan.steps) {
    if (step.type() != CU_GRAPH_NODE_TYPE_MEM_ALLOC) continue;
    const auto region = region_at(step.operation.parameters.alloc.dptr);
    if (!region->allocated) continue;
    require(allowed);
    free_pooled(region, &stream);
  }
}

CUgraphExecUpdateResult compare_operations(Operation old, Operation changed) {
  const CUgraphNodeParams& a = old.parameters;
  const CUgraphNodeParams& b = changed.parameters;
  if (a.type != b.type) return CU_GRAPH_EXEC_UPDATE_ERROR_NODE_TYPE_CHANGED;
  bool allowed = old.context == changed.context;
  if (a.type == CU_GRAPH_NODE_TYPE_KERNEL) {
    if (!allowed) return CU_GRAPH_EXEC_UPDATE_ERROR_UNSUPPORTED_FUNCTION_CHANGE;
    const auto cooperative = [](Operation& of) {
      return of.attributes[CU_LAUNCH_ATTRIBUTE_COOPERATIVE].cooperative != 0;
    };
    if (cooperative(old) != cooperative(changed)) return CU_GRAPH_EXEC_UPDATE_ERROR_ATTRIBUTES_CHANGED;
  } else if (a.type == CU_GRAPH_NODE_TYPE_MEMCPY) {
    allowed &= a.memcpy.copyParams.srcMemoryType == b.memcpy.copyParams.srcMemoryType &&
               a.memcpy.copyParams.dstMemoryType == b.memcpy.copyParams.dstMemoryType;
  } else if (a.type == CU_GRAPH_NODE_TYPE_MEMSET) {
    allowed &= a.memset.height == b.memset.height && (a.memset.height == 1 || a.memset.width == b.memset.width);
  } else if (a.type == CU_GRAPH_NODE_TYPE_CONDITIONAL) {
    allowed &= a.conditional.type == b.conditional.type && a.conditional.size == b.conditional.size;
  }
  return allowed ? CU_GRAPH_EXEC_UPDATE_SUCCESS : CU_GRAPH_EXEC_UPDATE_ERROR_PARAMETERS_CHANGED;
}

// Lets `changed` take over what an update does not alter: the nodes' identities, and whether they are enabled.
CUgraphExecUpdateResultInfo match_plans(const Plan& old, Plan& changed) {
  if (old.steps.size() != changed.steps.size()) return {CU_GRAPH_EXEC_UPDATE_ERROR_TOPOLOGY_CHANGED, nullptr, nullptr};
  for (size_t i = 0; i < old.steps.size(); ++i) {
    const Plan::Step& before = old.steps[i];
    Plan::Step& step = changed.steps[i];
    if (before.dependencies != step.dependencies)
      return {CU_GRAPH_EXEC_UPDATE_ERROR_TOPOLOGY_CHANGED, step.node, nullptr};
    if (const auto result = compare_operations(before.operation, step.operation)) return {result, step.node, nullptr};
    for (size_t body = 0; body < step.bodies.size(); ++body) {
      if (const auto info = match_plans(before.bodies[body], step.bodies[body]); info.result) return info;
    }
    step.node = before.node;
    step.enabled = before.enabled;
  }
  return {};
}

Plan::Step& switchable_step(CUgraphExec executable, CUgraphNode node) {
  Plan::Step& step = step_of(lookup<Executable>(executable)->plan_to_change(), node);
  require(step.type() <= CU_GRAPH_NODE_TYPE_MEMSET);
  return step;
}

}  // namespace

void set_executable_parameters(CUgraphExec executable, CUgraphNode node, const CUgraphNodeParams& parameters) {
  Plan::Step& step = step_of(lookup<Executable>(executable)->plan_to_change(), node);
  require(step.type() == parameters.type);
  require(step.type() != CU_GRAPH_NODE_TYPE_MEM_ALLOC && step.type() != CU_GRAPH_NODE_TYPE_MEM_FREE &&
              step.type() != CU_GRAPH_NODE_TYPE_CONDITIONAL,
          CUDA_ERROR_NOT_SUPPORTED);
  if (step.type() == CU_GRAPH_NODE_TYPE_GRAPH) {
    CUDA_GRAPH_INSTANTIATE_PARAMS outcome{};
    Plan child = make_plan(*lookup<Graph>(parameters.graph.graph), outcome);
    require(match_plans(step.bodies.front(), child).result == CU_GRAPH_EXEC_UPDATE_SUCCESS);
    step.bodies.front() = std::move(child);
  }
  if (step.type() == CU_GRAPH_NODE_TYPE_MEMCPY) {
    for (const auto& copy : {step.operation.parameters.memcpy.copyParams, parameters.memcpy.copyParams}) {
      require(copy.Height == 1 && copy.Depth == 1);
    }
  }
  Operation changed = node_operation(parameters);
  changed.attributes = step.operation.attributes;
  require(changed.context == step.operation.context);
  step.operation = std::move(changed);
}

void cuGraphInstantiateWithParams(CUgraphExec* handle, CUgraph graph_handle, CUDA_GRAPH_INSTANTIATE_PARAMS* outcome) {
  required(outcome).result_out = CUDA_GRAPH_INSTANTIATE_ERROR;
  outcome->hErrNode_out = nullptr;
  current_context();
  Graph& graph = *lookup<Graph>(graph_handle);
  require(handle);
  require(!(outcome->flags & CUDA_GRAPH_INSTANTIATE_FLAG_DEVICE_LAUNCH), CUDA_ERROR_NOT_SUPPORTED);
  require_flags(outcome->flags, CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH | CUDA_GRAPH_INSTANTIATE_FLAG_UPLOAD |
                                    CUDA_GRAPH_INSTANTIATE_FLAG_USE_NODE_PRIORITY);
  require(!graph.is_unique() || !try_lookup<Executable>(graph.last_executable), CUDA_ERROR_NOT_SUPPORTED);
  if (outcome->flags & CUDA_GRAPH_INSTANTIATE_FLAG_UPLOAD) use_stream(outcome->hUploadStream);
  const auto executable = std::make_shared<Executable>();
  executable->plan = std::make_shared<Plan>(make_plan(graph, *outcome));
  executable->flags = outcome->flags & ~CUDA_GRAPH_INSTANTIATE_FLAG_UPLOAD;
  publish(executable, nullptr, Counted::kYes);
  *handle = graph.last_executable = executable->handle();
  outcome->result_out = CUDA_GRAPH_INSTANTIATE_SUCCESS;
}

void cuGraphInstantiateWithFlags(CUgraphExec* executable, CUgraph graph, unsigned long long flags) {
  require(!(flags & CUDA_GRAPH_INSTANTIATE_FLAG_UPLOAD));
  CUDA_GRAPH_INSTANTIATE_PARAMS parameters{};
  parameters.flags = flags;
  test_driver::cuGraphInstantiateWithParams(executable, graph, &parameters);
}

void cuGraphInstantiate_v2(CUgraphExec* executable, CUgraph graph, CUgraphNode* error_node, char* log,
                           size_t log_size) {
  if (log && log_size > 0) *log = '\0';
  CUDA_GRAPH_INSTANTIATE_PARAMS parameters{};
  try {
    test_driver::cuGraphInstantiateWithParams(executable, graph, &parameters);
  } catch (const Failure&) {
    set_optional(error_node, parameters.hErrNode_out);
    throw;
  }
}

void cuGraphExecGetFlags(CUgraphExec executable, cuuint64_t* flags) {
  required(flags) = lookup<Executable>(executable)->flags;
}

void cuGraphExecDestroy(CUgraphExec executable) { destroy(*lookup<Executable>(executable)); }

void cuGraphUpload(CUgraphExec executable, CUstream handle) {
  const auto stream = use_stream(handle);
  forbid_capture_of(*stream);
  stream->enqueue(nullptr, {lookup<Executable>(executable)->last_launch});
}

void cuGraphLaunch(CUgraphExec executable_handle, CUstream stream_handle) {
  const auto stream = use_stream(stream_handle);
  const auto executable = lookup<Executable>(executable_handle);
  forbid_capture_of(*stream);
  const std::shared_ptr<Plan> whole = executable->plan;
  const bool may_free = executable->flags & CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH;
  for_each_plan(*whole, [&](const Plan& plan) { free_leftovers(plan, *stream, may_free); });
  const auto assign_conditions = [whole](Context&) {
    for_each_plan(*whole, [](const Plan& plan) {
      for (const auto& [condition, value] : plan.conditions) condition->value = value.value_or(condition->value);
    });
  };
  // Launches of one executable never overlap.
  stream->enqueue(assign_conditions, {executable->last_launch});
  enqueue_plan(*whole, *stream, whole);
  executable->last_launch = stream->enqueue([whole](Context&) {});
}

void cuGraphExecUpdate_v2(CUgraphExec handle, CUgraph graph, CUgraphExecUpdateResultInfo* info) {
  required(info) = {CU_GRAPH_EXEC_UPDATE_ERROR, nullptr, nullptr};
  const auto executable = lookup<Executable>(handle);
  CUDA_GRAPH_INSTANTIATE_PARAMS outcome{};
  Plan changed = make_plan(*lookup<Graph>(graph), outcome);
  *info = match_plans(*executable->plan, changed);
  require(info->result == CU_GRAPH_EXEC_UPDATE_SUCCESS, CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE);
  executable->plan = std::make_shared<Plan>(std::move(changed));
}

void cuGraphNodeSetEnabled(CUgraphExec executable, CUgraphNode node, unsigned enabled) {
  switchable_step(executable, node).enabled = enabled != 0;
}

void cuGraphNodeGetEnabled(CUgraphExec executable, CUgraphNode node, unsigned* enabled) {
  required(enabled) = switchable_step(executable, node).enabled;
}

}  // namespace calrun::test_driver
