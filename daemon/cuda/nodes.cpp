// Graph nodes whose parameters hold pointers. All travel as CUgraphNodeParams, followed by what those point to.

#include <bit>
#include <optional>

#include "daemon/cuda/kernel_arguments.h"
#include "daemon/cuda/libraries.h"
#include "daemon/cuda/marshallers.h"

namespace calrun::worker::cuda {
namespace {

// A client's node, as the driver takes it.
class Node {
 public:
  Node(Client& client, Reader& in) : params(in.get<CUgraphNodeParams>()), client_(client) {
    switch (params.type) {
      case CU_GRAPH_NODE_TYPE_KERNEL:
        read_kernel(in);
        break;
      case CU_GRAPH_NODE_TYPE_MEMCPY:
        read_copy();
        break;
      case CU_GRAPH_NODE_TYPE_MEMSET:
        to_driver<Address>(client, params.memset.dst);
        check_rows(client, params.memset.dst, params.memset.elementSize, params.memset.width, params.memset.height,
                   params.memset.pitch);
        translate_in(client, params.memset.ctx);
        break;
      case CU_GRAPH_NODE_TYPE_HOST:
        gate = static_cast<uint32_t>(number_of(params.host.userData));
        break;
      case CU_GRAPH_NODE_TYPE_GRAPH:
        to_driver<CUgraph>(client, params.graph.graph);
        break;
      case CU_GRAPH_NODE_TYPE_WAIT_EVENT:
      case CU_GRAPH_NODE_TYPE_EVENT_RECORD:
        to_driver<CUevent>(client, params.eventRecord.event);
        break;
      case CU_GRAPH_NODE_TYPE_MEM_ALLOC:
        translate_in(client, params.alloc.poolProps);
        accesses_ = all_for_driver<CUmemAccessDesc>(client, in.get_array<CUmemAccessDesc>());
        params.alloc.accessDescs = accesses_.data();
        params.alloc.accessDescCount = accesses_.size();
        break;
      case CU_GRAPH_NODE_TYPE_MEM_FREE:
        to_driver<Address>(client, params.free.dptr);
        break;
      case CU_GRAPH_NODE_TYPE_BATCH_MEM_OP:
        translate_in(client, params.memOp.ctx);
        operations_ = all_for_driver<CUstreamBatchMemOpParams>(client, in.get_array<CUstreamBatchMemOpParams>());
        client.awaited_values.add(operations_);
        params.memOp.paramArray = operations_.data();
        params.memOp.count = operations_.size();
        break;
      case CU_GRAPH_NODE_TYPE_CONDITIONAL:
        translate_in(client, params.conditional.ctx);
        params.conditional.phGraph_out = nullptr;
        break;
      case CU_GRAPH_NODE_TYPE_EMPTY:
        break;
      default:
        require(params.type < CU_GRAPH_NODE_TYPE_CONDITIONAL);
        refuse("a graph node for external semaphores");
    }
  }

  // Host nodes belong to no context, but the wait in ours does.
  CUcontext context_of_gate() const {
    CUcontext any = nullptr;
    client_.for_each_context([&](const Context& context) { any = context.real.get(); });
    return Client::has_current_context() || any == nullptr ? client_.context().real.get() : any;
  }
  std::shared_ptr<CUgraph_st> host_call() const { return client_.host_calls().make_graph(*gate, context_of_gate()); }

  CUgraphNodeParams params;
  std::optional<uint32_t> gate;

 private:
  void read_kernel(Reader& in) {
    CUDA_KERNEL_NODE_PARAMS_v3& kernel = params.kernel;
    if (kernel.func != nullptr) kernel.kern = nullptr;
    CUfunction function = kernel.func != nullptr ? kernel.func : reinterpret_cast<CUfunction>(kernel.kern);
    require(function != nullptr);
    client_.traits_of_graphs.include(client_.objects.get(key_of_function(client_, function)).traits);
    if (kernel.ctx != nullptr || Client::has_current_context())
      function = in_context(client_, function, client_.context(kernel.ctx));
    if (kernel.func != nullptr) {
      kernel.func = function;
    } else {
      kernel.kern = reinterpret_cast<CUkernel>(function);
    }
    translate_in(client_, kernel.ctx);
    arguments_.emplace(client_, function, in);
    kernel.kernelParams = arguments_->one_by_one();
    kernel.extra = arguments_->extra();
  }

  void read_copy() {
    auto box = std::bit_cast<CUDA_MEMCPY3D_PEER>(params.memcpy.copyParams);
    require(box.srcContext == nullptr && box.dstContext == nullptr);
    translate_in(client_, box);
    params.memcpy.copyParams = std::bit_cast<CUDA_MEMCPY3D>(box);
    translate_in(client_, params.memcpy.copyCtx);
  }

  Client& client_;
  std::optional<KernelArguments> arguments_;
  std::vector<CUmemAccessDesc> accesses_;
  std::vector<CUstreamBatchMemOpParams> operations_;
};

// The older calls for these two take no context.
CUresult set_in_graph(CUgraphNode node, CUgraphNodeParams& params) {
  if (params.type == CU_GRAPH_NODE_TYPE_MEMCPY && params.memcpy.copyCtx == nullptr) {
    return driver().cuGraphMemcpyNodeSetParams(node, &params.memcpy.copyParams);
  }
  if (const auto& set = params.memset; params.type == CU_GRAPH_NODE_TYPE_MEMSET && set.ctx == nullptr) {
    const CUDA_MEMSET_NODE_PARAMS older{set.dst, set.pitch, set.value, set.elementSize, set.width, set.height};
    return driver().cuGraphMemsetNodeSetParams(node, &older);
  }
  return driver().cuGraphNodeSetParams(node, &params);
}

void report_kernel(Client& client, CUgraphNode node, Writer& out) {
  CUDA_KERNEL_NODE_PARAMS kernel{};
  check(driver().cuGraphKernelNodeGetParams_v2(node, &kernel));
  const ObjectKey of_library = key_of<CUkernel>(kernel.kern);
  if (client.objects.find(key_of_function(client, kernel.func)) == nullptr) {
    const bool is_of_library = client.objects.find(of_library) != nullptr;
    client.objects.borrow(key_of<CUfunction>(kernel.func), is_of_library ? of_library : key_of<CUgraphNode>(node));
  }
  translate_out(client, kernel.ctx);
  const auto& parameters =
      parameters_of(client, kernel.func != nullptr ? kernel.func : reinterpret_cast<CUfunction>(kernel.kern));
  std::vector<std::byte> bytes(parameters.empty() ? 0 : parameters.back().offset + parameters.back().size);
  for (size_t i = 0; i < parameters.size() && kernel.kernelParams != nullptr; ++i) {
    std::memcpy(&bytes[parameters[i].offset], kernel.kernelParams[i], parameters[i].size);
  }
  for (void** extra = kernel.extra; extra != nullptr && extra[0] != CU_LAUNCH_PARAM_END; extra += 2) {
    if (extra[0] == CU_LAUNCH_PARAM_BUFFER_POINTER)
      std::copy_n(static_cast<const std::byte*>(extra[1]), bytes.size(), bytes.begin());
  }
  kernel.kern = as_client_knows(client, kernel.kern);
  put(out, kernel, bytes);
}

}  // namespace

int32_t handlers::AddNode(Client& client, Request& request) {
  auto* graph = for_driver<CUgraph>(client, request.in.get<CUgraph>());
  const auto before = all_for_driver<CUgraphNode>(client, request.in.get_array<CUgraphNode>());
  const auto* edges = request.in.get_array<CUgraphEdgeData>(before.size());
  Node node(client, request.in);
  CUgraphNodeParams& params = node.params;
  const bool takes_child =
      params.type == CU_GRAPH_NODE_TYPE_GRAPH && params.graph.ownership == CU_GRAPH_CHILD_GRAPH_OWNERSHIP_MOVE;
  const auto host_call = node.gate ? node.host_call() : nullptr;
  if (host_call) {
    std::memset(&params, 0, sizeof params);
    params.type = CU_GRAPH_NODE_TYPE_GRAPH;
    params.graph.graph = host_call.get();
  }
  CUgraphNode made = nullptr;
  const auto add = [&] {
    return driver().cuGraphAddNode_v2(&made, graph, before.data(), edges, before.size(), &params);
  };
  const bool is_on_device = params.type == CU_GRAPH_NODE_TYPE_MEM_ALLOC &&
                            params.alloc.poolProps.location.type == CU_MEM_LOCATION_TYPE_DEVICE;
  check(is_on_device ? client.pool_charges.allocate(add, &params.alloc.dptr, params.alloc.bytesize,
                                                    params.alloc.poolProps.location.id, nullptr)
                     : add());
  const ObjectKey key = key_of<CUgraphNode>(made);
  client.objects.own(key, {}, {}, key_of<CUgraph>(graph));
  put(request.out, made);
  if (takes_child) {
    Object& child = client.objects.get(key_of<CUgraph>(params.graph.graph));
    child.release = nullptr;
    client.objects.set_parent(child, key);
  } else if (params.type == CU_GRAPH_NODE_TYPE_MEM_ALLOC) {
    client.add_range(std::make_shared<Range>(Range::kOfGraph, params.alloc.dptr, params.alloc.bytesize));
    put(request.out, params.alloc.dptr);
  } else if (params.type == CU_GRAPH_NODE_TYPE_CONDITIONAL) {
    const std::span bodies(params.conditional.phGraph_out, params.conditional.size);
    for (CUgraph body : bodies) client.objects.borrow(key_of<CUgraph>(body), key);
    put(request.out, bodies);
  }
  return CUDA_SUCCESS;
}

int32_t handlers::SetNode(Client& client, Request& request) {
  const bool is_in_executable = request.in.get<uint8_t>() != 0;
  auto* executable = for_driver<CUgraphExec>(client, request.in.get<CUgraphExec>());
  auto* handle = for_driver<CUgraphNode>(client, request.in.get<CUgraphNode>());
  Node node(client, request.in);
  if (!node.gate) {
    return is_in_executable ? driver().cuGraphExecNodeSetParams(executable, handle, &node.params)
                            : set_in_graph(handle, node.params);
  }
  const auto present = HostCalls::behind(handle);
  require(present.has_value());
  if (is_in_executable) return driver().cuGraphExecChildGraphNodeSetParams(executable, handle, node.host_call().get());
  client.host_calls().redirect(present->second, *node.gate, node.context_of_gate());
  return CUDA_SUCCESS;
}

int32_t handlers::GetNode(Client& client, Request& request) {
  auto* node = for_driver<CUgraphNode>(client, request.in.get<CUgraphNode>());
  const auto type = request.in.get<CUgraphNodeType>();
  if (type == CU_GRAPH_NODE_TYPE_KERNEL) {
    report_kernel(client, node, request.out);
  } else if (type == CU_GRAPH_NODE_TYPE_HOST) {
    const auto call = HostCalls::behind(node);
    require(call.has_value());
    put(request.out, call->first);
  } else if (type == CU_GRAPH_NODE_TYPE_MEM_ALLOC) {
    CUDA_MEM_ALLOC_NODE_PARAMS allocation{};
    check(driver().cuGraphMemAllocNodeGetParams(node, &allocation));
    std::vector<CUmemAccessDesc> accesses(allocation.accessDescs, allocation.accessDescs + allocation.accessDescCount);
    for (CUmemAccessDesc& access : accesses) translate_out(client, access.location);
    translate_out(client, allocation.poolProps.location);
    put(request.out, allocation, accesses);
  } else {
    CUDA_BATCH_MEM_OP_NODE_PARAMS batch{};
    check(driver().cuGraphBatchMemOpNodeGetParams(node, &batch));
    translate_out(client, batch.ctx);
    put(request.out, batch, std::span(batch.paramArray, batch.count));
  }
  return CUDA_SUCCESS;
}

CUresult custom::cuGraphNodeGetType(Client& client, CUgraphNode node, CUgraphNodeType* type) {
  check(driver().cuGraphNodeGetType(for_driver<CUgraphNode>(client, node), type));
  if (HostCalls::behind(node)) *type = CU_GRAPH_NODE_TYPE_HOST;
  return CUDA_SUCCESS;
}

CUresult custom::cuGraphKernelNodeSetAttribute(Client& client, CUgraphNode node, CUkernelNodeAttrID id,
                                               const CUkernelNodeAttrValue* value) {
  const CUlaunchAttribute attribute = for_driver<CUlaunchAttribute>(client, {id, {}, given(value)});
  return driver().cuGraphKernelNodeSetAttribute(for_driver<CUgraphNode>(client, node), id, &attribute.value);
}

}  // namespace calrun::worker::cuda
