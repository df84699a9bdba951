// The calls for each type of node. They all go through CUgraphNodeParams.

#include "tests/cuda/driver/graphs.h"
#include "tests/cuda/driver/modules.h"

namespace calrun::test_driver {
namespace {

CUgraphNodeParams of_type(CUgraphNodeType type) { return Operation(type).parameters; }

// The older structures are prefixes of the newest.
template <typename Newest, typename Given>
CUgraphNodeParams widened(CUgraphNodeType type, const Given* given) {
  static_assert(sizeof(Given) <= sizeof(Newest));
  CUgraphNodeParams parameters = of_type(type);
  memcpy(parameters.reserved1, &required(given), sizeof(Given));
  return parameters;
}

template <typename Given>
CUgraphNodeParams for_kernel(const Given* launch) {
  return widened<CUDA_KERNEL_NODE_PARAMS_v3>(CU_GRAPH_NODE_TYPE_KERNEL, launch);
}

CUgraphNodeParams for_copy(const CUDA_MEMCPY3D* copy, CUcontext context) {
  CUgraphNodeParams parameters = of_type(CU_GRAPH_NODE_TYPE_MEMCPY);
  parameters.memcpy = {0, 0, context, required(copy)};
  return parameters;
}

CUgraphNodeParams for_memset(const CUDA_MEMSET_NODE_PARAMS* fill, CUcontext context) {
  CUgraphNodeParams parameters = widened<CUDA_MEMSET_NODE_PARAMS_v2>(CU_GRAPH_NODE_TYPE_MEMSET, fill);
  parameters.memset.ctx = context;
  return parameters;
}

CUgraphNodeParams for_host(const CUDA_HOST_NODE_PARAMS* call) {
  return widened<CUDA_HOST_NODE_PARAMS_v2>(CU_GRAPH_NODE_TYPE_HOST, call);
}

CUgraphNodeParams for_batch(const CUDA_BATCH_MEM_OP_NODE_PARAMS* batch) {
  return widened<CUDA_BATCH_MEM_OP_NODE_PARAMS_v2>(CU_GRAPH_NODE_TYPE_BATCH_MEM_OP, batch);
}

CUgraphNodeParams for_child(CUgraph graph) {
  return widened<CUDA_CHILD_GRAPH_NODE_PARAMS>(CU_GRAPH_NODE_TYPE_GRAPH, &graph);
}

CUgraphNodeParams for_record(CUevent event) {
  return event_operation(CU_GRAPH_NODE_TYPE_EVENT_RECORD, event).parameters;
}
CUgraphNodeParams for_wait(CUevent event) { return event_operation(CU_GRAPH_NODE_TYPE_WAIT_EVENT, event).parameters; }

Node& node_of_type(CUgraphNode handle, CUgraphNodeType type) {
  Node& node = *lookup<Node>(handle);
  require(node.type() == type);
  return node;
}

template <typename Wanted>
void get_parameters(CUgraphNode node, CUgraphNodeType type, Wanted* wanted) {
  memcpy(&required(wanted), node_of_type(node, type).operation.parameters.reserved1, sizeof(Wanted));
}

void set_parameters(CUgraphNode node, const CUgraphNodeParams& parameters) {
  set_node_parameters(node_of_type(node, parameters.type), parameters);
}

CUcontext context_of_node(CUgraphNode node) { return required(lookup<Node>(node)->operation.context).handle(); }

const CUgraphNodeParams& checked_padding(const CUgraphNodeParams* parameters) {
  require(parameters && !(parameters->reserved0[0] | parameters->reserved0[1] | parameters->reserved0[2]));
  require(parameters->reserved2 == 0);
  return *parameters;
}

}  // namespace

void cuGraphAddNode_v2(CUgraphNode* node, CUgraph graph, const CUgraphNode* after, const CUgraphEdgeData* edge_data,
                       size_t count, CUgraphNodeParams* parameters) {
  *parameters = create_node(node, graph, after, count, checked_padding(parameters), edge_data);
}

void cuGraphAddNode(CUgraphNode* node, CUgraph graph, const CUgraphNode* after, size_t count,
                    CUgraphNodeParams* parameters) {
  test_driver::cuGraphAddNode_v2(node, graph, after, nullptr, count, parameters);
}

void cuGraphNodeSetParams(CUgraphNode node, CUgraphNodeParams* parameters) {
  set_parameters(node, checked_padding(parameters));
}

void cuGraphExecNodeSetParams(CUgraphExec executable, CUgraphNode node, CUgraphNodeParams* parameters) {
  set_executable_parameters(executable, node, checked_padding(parameters));
}

void cuGraphAddKernelNode_v2(CUgraphNode* node, CUgraph graph, const CUgraphNode* after, size_t count,
                             const CUDA_KERNEL_NODE_PARAMS* launch) {
  create_node(node, graph, after, count, for_kernel(launch));
}

void cuGraphKernelNodeGetParams_v2(CUgraphNode node, CUDA_KERNEL_NODE_PARAMS* launch) {
  get_parameters(node, CU_GRAPH_NODE_TYPE_KERNEL, launch);
}

void cuGraphKernelNodeSetParams_v2(CUgraphNode node, const CUDA_KERNEL_NODE_PARAMS* launch) {
  set_parameters(node, for_kernel(launch));
}

void cuGraphExecKernelNodeSetParams_v2(CUgraphExec executable, CUgraphNode node,
                                       const CUDA_KERNEL_NODE_PARAMS* launch) {
  set_executable_parameters(executable, node, for_kernel(launch));
}

void cuGraphAddKernelNode(CUgraphNode* node, CUgraph graph, const CUgraphNode* after, size_t count,
                          const CUDA_KERNEL_NODE_PARAMS_v1* launch) {
  create_node(node, graph, after, count, for_kernel(launch));
}

void cuGraphKernelNodeGetParams(CUgraphNode node, CUDA_KERNEL_NODE_PARAMS_v1* launch) {
  get_parameters(node, CU_GRAPH_NODE_TYPE_KERNEL, launch);
}

void cuGraphKernelNodeSetParams(CUgraphNode node, const CUDA_KERNEL_NODE_PARAMS_v1* launch) {
  set_parameters(node, for_kernel(launch));
}

void cuGraphExecKernelNodeSetParams(CUgraphExec executable, CUgraphNode node,
                                    const CUDA_KERNEL_NODE_PARAMS_v1* launch) {
  set_executable_parameters(executable, node, for_kernel(launch));
}

void cuGraphAddMemcpyNode(CUgraphNode* node, CUgraph graph, const CUgraphNode* after, size_t count,
                          const CUDA_MEMCPY3D* copy, CUcontext context) {
  create_node(node, graph, after, count, for_copy(copy, context));
}

void cuGraphMemcpyNodeGetParams(CUgraphNode node, CUDA_MEMCPY3D* copy) {
  required(copy) = node_of_type(node, CU_GRAPH_NODE_TYPE_MEMCPY).operation.parameters.memcpy.copyParams;
}

void cuGraphMemcpyNodeSetParams(CUgraphNode node, const CUDA_MEMCPY3D* copy) {
  set_parameters(node, for_copy(copy, context_of_node(node)));
}

void cuGraphExecMemcpyNodeSetParams(CUgraphExec executable, CUgraphNode node, const CUDA_MEMCPY3D* copy,
                                    CUcontext context) {
  set_executable_parameters(executable, node, for_copy(copy, context));
}

void cuGraphAddMemsetNode(CUgraphNode* node, CUgraph graph, const CUgraphNode* after, size_t count,
                          const CUDA_MEMSET_NODE_PARAMS* fill, CUcontext context) {
  create_node(node, graph, after, count, for_memset(fill, context));
}

void cuGraphMemsetNodeGetParams(CUgraphNode node, CUDA_MEMSET_NODE_PARAMS* fill) {
  get_parameters(node, CU_GRAPH_NODE_TYPE_MEMSET, fill);
}

void cuGraphMemsetNodeSetParams(CUgraphNode node, const CUDA_MEMSET_NODE_PARAMS* fill) {
  set_parameters(node, for_memset(fill, context_of_node(node)));
}

void cuGraphExecMemsetNodeSetParams(CUgraphExec executable, CUgraphNode node, const CUDA_MEMSET_NODE_PARAMS* fill,
                                    CUcontext context) {
  set_executable_parameters(executable, node, for_memset(fill, context));
}

void cuGraphAddHostNode(CUgraphNode* node, CUgraph graph, const CUgraphNode* after, size_t count,
                        const CUDA_HOST_NODE_PARAMS* call) {
  create_node(node, graph, after, count, for_host(call));
}

void cuGraphHostNodeGetParams(CUgraphNode node, CUDA_HOST_NODE_PARAMS* call) {
  get_parameters(node, CU_GRAPH_NODE_TYPE_HOST, call);
}

void cuGraphHostNodeSetParams(CUgraphNode node, const CUDA_HOST_NODE_PARAMS* call) {
  set_parameters(node, for_host(call));
}

void cuGraphExecHostNodeSetParams(CUgraphExec executable, CUgraphNode node, const CUDA_HOST_NODE_PARAMS* call) {
  set_executable_parameters(executable, node, for_host(call));
}

void cuGraphAddBatchMemOpNode(CUgraphNode* node, CUgraph graph, const CUgraphNode* after, size_t count,
                              const CUDA_BATCH_MEM_OP_NODE_PARAMS* batch) {
  create_node(node, graph, after, count, for_batch(batch));
}

void cuGraphBatchMemOpNodeGetParams(CUgraphNode node, CUDA_BATCH_MEM_OP_NODE_PARAMS* batch) {
  get_parameters(node, CU_GRAPH_NODE_TYPE_BATCH_MEM_OP, batch);
}

void cuGraphBatchMemOpNodeSetParams(CUgraphNode node, const CUDA_BATCH_MEM_OP_NODE_PARAMS* batch) {
  set_parameters(node, for_batch(batch));
}

void cuGraphExecBatchMemOpNodeSetParams(CUgraphExec executable, CUgraphNode node,
                                        const CUDA_BATCH_MEM_OP_NODE_PARAMS* batch) {
  set_executable_parameters(executable, node, for_batch(batch));
}

void cuGraphAddEventRecordNode(CUgraphNode* node, CUgraph graph, const CUgraphNode* after, size_t count,
                               CUevent event) {
  create_node(node, graph, after, count, for_record(event));
}

void cuGraphEventRecordNodeGetEvent(CUgraphNode node, CUevent* event) {
  get_parameters(node, CU_GRAPH_NODE_TYPE_EVENT_RECORD, event);
}

void cuGraphEventRecordNodeSetEvent(CUgraphNode node, CUevent event) { set_parameters(node, for_record(event)); }

void cuGraphExecEventRecordNodeSetEvent(CUgraphExec executable, CUgraphNode node, CUevent event) {
  set_executable_parameters(executable, node, for_record(event));
}

void cuGraphAddEventWaitNode(CUgraphNode* node, CUgraph graph, const CUgraphNode* after, size_t count, CUevent event) {
  create_node(node, graph, after, count, for_wait(event));
}

void cuGraphEventWaitNodeGetEvent(CUgraphNode node, CUevent* event) {
  get_parameters(node, CU_GRAPH_NODE_TYPE_WAIT_EVENT, event);
}

void cuGraphEventWaitNodeSetEvent(CUgraphNode node, CUevent event) { set_parameters(node, for_wait(event)); }

void cuGraphExecEventWaitNodeSetEvent(CUgraphExec executable, CUgraphNode node, CUevent event) {
  set_executable_parameters(executable, node, for_wait(event));
}

void cuGraphAddChildGraphNode(CUgraphNode* node, CUgraph graph, const CUgraphNode* after, size_t count, CUgraph child) {
  create_node(node, graph, after, count, for_child(child));
}

void cuGraphExecChildGraphNodeSetParams(CUgraphExec executable, CUgraphNode node, CUgraph child) {
  set_executable_parameters(executable, node, for_child(child));
}

void cuGraphChildGraphNodeGetGraph(CUgraphNode node, CUgraph* child) {
  required(child) = node_of_type(node, CU_GRAPH_NODE_TYPE_GRAPH).body_handles.front();
}

void cuGraphAddEmptyNode(CUgraphNode* node, CUgraph graph, const CUgraphNode* after, size_t count) {
  create_node(node, graph, after, count, of_type(CU_GRAPH_NODE_TYPE_EMPTY));
}

void cuGraphAddMemAllocNode(CUgraphNode* node, CUgraph graph, const CUgraphNode* after, size_t count,
                            CUDA_MEM_ALLOC_NODE_PARAMS* request) {
  const auto parameters = widened<CUDA_MEM_ALLOC_NODE_PARAMS_v2>(CU_GRAPH_NODE_TYPE_MEM_ALLOC, request);
  request->dptr = create_node(node, graph, after, count, parameters).alloc.dptr;
}

void cuGraphMemAllocNodeGetParams(CUgraphNode node, CUDA_MEM_ALLOC_NODE_PARAMS* request) {
  get_parameters(node, CU_GRAPH_NODE_TYPE_MEM_ALLOC, request);
}

void cuGraphAddMemFreeNode(CUgraphNode* node, CUgraph graph, const CUgraphNode* after, size_t count,
                           CUdeviceptr address) {
  create_node(node, graph, after, count, free_operation(address).parameters);
}

void cuGraphMemFreeNodeGetParams(CUgraphNode node, CUdeviceptr* address) {
  get_parameters(node, CU_GRAPH_NODE_TYPE_MEM_FREE, address);
}

void cuGraphKernelNodeGetAttribute(CUgraphNode node, CUkernelNodeAttrID id, CUkernelNodeAttrValue* value) {
  require(id > CU_LAUNCH_ATTRIBUTE_IGNORE && id < CU_LAUNCH_ATTRIBUTE_MAX);
  required(value) = node_of_type(node, CU_GRAPH_NODE_TYPE_KERNEL).operation.attributes[id];
}

void cuGraphKernelNodeSetAttribute(CUgraphNode node, CUkernelNodeAttrID id, const CUkernelNodeAttrValue* value) {
  set_launch_attribute(node_of_type(node, CU_GRAPH_NODE_TYPE_KERNEL).operation, id, required(value));
}

void cuGraphKernelNodeCopyAttributes(CUgraphNode to, CUgraphNode from) {
  require(context_of_node(to) == context_of_node(from));
  node_of_type(to, CU_GRAPH_NODE_TYPE_KERNEL).operation.attributes =
      node_of_type(from, CU_GRAPH_NODE_TYPE_KERNEL).operation.attributes;
}

}  // namespace calrun::test_driver
