#include <algorithm>

#include "tests/cuda/api/boxes.h"
#include "tests/cuda/api/graph_fixture.h"

namespace calrun::test::cuda {
namespace {

struct GraphNodes : GraphTest {
  static CUgraphNodeParams blank(CUgraphNodeType type) {
    CUgraphNodeParams parameters{};
    parameters.type = type;
    return parameters;
  }

  // By the call that takes every kind, and after the node that was last added in this way.
  CUgraphNode append(CUgraphNodeParams& parameters) {
    last = {get(cuGraphAddNode, graph, last.data(), nullptr, last.size(), &parameters)};
    EXPECT_EQ(type_of(last[0]), parameters.type);
    return last[0];
  }

  CUgraph graph_that_fills(int value) {
    CUgraph made = make_graph();
    add_fill(made, value);
    return made;
  }

  CUmemPoolProps device_pool() const {
    CUmemPoolProps properties{};
    properties.allocType = CU_MEM_ALLOCATION_TYPE_PINNED;
    properties.location = on_device();
    return properties;
  }

  CUstreamBatchMemOpParams write_of(unsigned value) const {
    CUstreamBatchMemOpParams operation{};
    operation.writeValue = {CU_STREAM_MEM_OP_WRITE_VALUE_32, data, {value}, 0, 0};
    return operation;
  }

  // Adds a conditional node whose body increments.
  void append_if(CUgraphConditionalHandle handle) {
    auto parameters = blank(CU_GRAPH_NODE_TYPE_CONDITIONAL);
    parameters.conditional = {handle, CU_GRAPH_COND_TYPE_IF, 1, nullptr, context};
    append(parameters);
    add_increment(parameters.conditional.phGraph_out[0]);
  }

  // The executable must record the event, or wait for it, in a launch.
  void expect_records(CUgraphExec executable, CUevent event) {
    Gate gate = hold(stream);
    gate.open_soon();
    ok(cuGraphLaunch(executable, stream));
    ok(cuEventSynchronize(event));
    EXPECT_TRUE(gate.is_open());
  }
  void expect_waits(CUgraphExec executable, CUevent event) {
    CUstream other = make_stream(CU_STREAM_NON_BLOCKING);
    Gate gate = hold(other);
    ok(cuEventRecord(event, other));
    gate.open_soon();
    run(executable);
    EXPECT_TRUE(gate.is_open());
  }

  Nodes last;
  int fill_value = 1;
  std::array<void*, 3> fill_arguments = parameters_of(data, fill_value, kCount);
};

TEST_F(GraphNodes, KernelsKeepACopyOfTheirArgumentsUntilGivenOthers) {
  const auto parameters = kernel_node("fill", fill_arguments.data());
  CUgraphNode node = get(cuGraphAddKernelNode, graph, nullptr, 0, &parameters);
  fill_value = 2;
  const auto found = query<CUDA_KERNEL_NODE_PARAMS>(cuGraphKernelNodeGetParams, node);
  EXPECT_EQ(std::tie(found.func, found.gridDimX, found.blockDimX),
            std::tie(parameters.func, parameters.gridDimX, parameters.blockDimX));
  EXPECT_EQ(*static_cast<CUdeviceptr*>(found.kernelParams[0]), data);
  EXPECT_EQ(*static_cast<int*>(found.kernelParams[1]), 1);

  CUgraphExec executable = instantiate(graph);
  ok(cuGraphKernelNodeSetParams(node, &parameters));
  EXPECT_EQ(run(executable), Ints(kCount, 1));
  fill_value = 3;
  ok(cuGraphExecKernelNodeSetParams(executable, node, &parameters));
  EXPECT_EQ(run(executable), Ints(kCount, 3));
  EXPECT_EQ(run(graph), Ints(kCount, 2));
}

TEST_F(GraphNodes, KernelsComeFromLibrariesAndTakeOneBuffer) {
  CUlibrary library =
      get(cuLibraryLoadData, read_image("basic.fatbin").data(), nullptr, nullptr, 0, nullptr, nullptr, 0);
  struct {
    CUdeviceptr out;
    int value;
    int count;
  } packed = {data, 4, kCount};
  size_t size = sizeof(packed);
  std::array<void*, 5> extra = {CU_LAUNCH_PARAM_BUFFER_POINTER, &packed, CU_LAUNCH_PARAM_BUFFER_SIZE, &size,
                                CU_LAUNCH_PARAM_END};
  auto parameters = kernel_node("fill", nullptr);
  parameters.func = nullptr;
  parameters.kern = get(cuLibraryGetKernel, keep(library, cuLibraryUnload), "fill");
  parameters.ctx = context;
  parameters.extra = extra.data();
  CUgraph user = make_graph();
  get(cuGraphAddKernelNode, user, nullptr, 0, &parameters);
  packed.value = 5;
  EXPECT_EQ(run(user), Ints(kCount, 4));
}

TEST_F(GraphNodes, KernelsHaveAttributes) {
  CUgraphNode node = add_increment(graph);
  CUkernelNodeAttrValue value{};
  value.cooperative = 1;
  ok(cuGraphKernelNodeSetAttribute(node, CU_KERNEL_NODE_ATTRIBUTE_COOPERATIVE, &value));
  value = query<CUkernelNodeAttrValue>(cuGraphKernelNodeGetAttribute, node, CU_KERNEL_NODE_ATTRIBUTE_COOPERATIVE);
  EXPECT_EQ(value.cooperative, 1);
  EXPECT_EQ(run(graph), pattern(kCount, 1));
}

TEST_F(GraphNodes, CopiesCanBeReadAndChanged) {
  int* sources = pinned(kCount + 2);
  std::ranges::copy(pattern(kCount + 2, 10), sources);
  const auto from = [&](int skip) { return describe_run(device_side(data), host_side(sources + skip), kSize); };
  const std::array copies = {from(0), from(1), from(2)};
  CUgraphNode node = get(cuGraphAddMemcpyNode, graph, nullptr, 0, copies.data(), context);
  const auto found = query<CUDA_MEMCPY3D>(cuGraphMemcpyNodeGetParams, node);
  EXPECT_EQ(found.srcHost, sources);
  EXPECT_EQ(found.dstDevice, data);
  EXPECT_EQ(found.WidthInBytes, kSize);
  CUgraphExec executable = instantiate(graph);
  EXPECT_EQ(run(executable), pattern(kCount, 10));
  ok(cuGraphMemcpyNodeSetParams(node, &copies[1]));
  ok(cuGraphExecMemcpyNodeSetParams(executable, node, &copies[2], context));
  EXPECT_EQ(run(graph), pattern(kCount, 11));
  EXPECT_EQ(run(executable), pattern(kCount, 12));
}

TEST_F(GraphNodes, MemsetsCanBeReadAndChanged) {
  CUDA_MEMSET_NODE_PARAMS parameters = {data, kSize, 1, sizeof(int), kCount, 1};
  CUgraphNode node = get(cuGraphAddMemsetNode, graph, nullptr, 0, &parameters, context);
  const auto found = query<CUDA_MEMSET_NODE_PARAMS>(cuGraphMemsetNodeGetParams, node);
  EXPECT_EQ(std::tie(found.dst, found.value, found.width), std::tie(data, parameters.value, parameters.width));
  CUgraphExec executable = instantiate(graph);
  EXPECT_EQ(run(executable), Ints(kCount, 1));
  parameters.value = 2;
  ok(cuGraphMemsetNodeSetParams(node, &parameters));
  parameters.value = 3;
  ok(cuGraphExecMemsetNodeSetParams(executable, node, &parameters, context));
  EXPECT_EQ(run(graph), Ints(kCount, 2));
  EXPECT_EQ(run(executable), Ints(kCount, 3));
  CUDA_HOST_NODE_PARAMS wrong_kind{};
  EXPECT_EQ(cuGraphHostNodeGetParams(node, &wrong_kind), CUDA_ERROR_INVALID_VALUE);
}

TEST_F(GraphNodes, HostFunctionsCanBeReadChangedAndCloned) {
  std::array<std::atomic<int>, 3> calls{};
  CUDA_HOST_NODE_PARAMS parameters = {count_call, calls.data()};
  CUgraphNode node = get(cuGraphAddHostNode, graph, nullptr, 0, &parameters);
  CUgraph clone = keep(get(cuGraphClone, graph), cuGraphDestroy);
  for (CUgraphNode each : {node, nodes_of(clone).at(0)}) {
    const auto found = query<CUDA_HOST_NODE_PARAMS>(cuGraphHostNodeGetParams, each);
    EXPECT_EQ(std::tie(found.fn, found.userData), std::tie(parameters.fn, parameters.userData));
  }
  CUgraphExec executable = instantiate(graph);
  parameters.userData = &calls[1];
  ok(cuGraphHostNodeSetParams(node, &parameters));
  run(executable);
  parameters.userData = &calls[2];
  ok(cuGraphExecHostNodeSetParams(executable, node, &parameters));
  run(executable);
  run(graph);
  run(clone);
  EXPECT_EQ((Ints{calls[0], calls[1], calls[2]}), (Ints{2, 1, 1}));
}

TEST_F(GraphNodes, AChildIsACopyThatCanBeReachedAndReplaced) {
  CUgraph original = graph_that_fills(10);
  CUgraphNode node = get(cuGraphAddChildGraphNode, graph, nullptr, 0, original);
  add_increment(graph, {node});
  add_increment(original, nodes_of(original));
  CUgraphExec executable = instantiate(graph);
  EXPECT_EQ(run(executable), Ints(kCount, 11));
  ok(cuGraphExecChildGraphNodeSetParams(executable, node, graph_that_fills(20)));
  EXPECT_EQ(run(executable), Ints(kCount, 21));
  auto* embedded = query<CUgraph>(cuGraphChildGraphNodeGetGraph, node);
  add_increment(embedded, nodes_of(embedded));
  EXPECT_EQ(run(graph), Ints(kCount, 12));
}

TEST_F(GraphNodes, EventRecordsCanBeReadAndChanged) {
  const std::array events = {make_event(), make_event(), make_event()};
  CUgraphNode node = get(cuGraphAddEventRecordNode, graph, nullptr, 0, events[0]);
  EXPECT_EQ(query<CUevent>(cuGraphEventRecordNodeGetEvent, node), events[0]);
  ok(cuGraphEventRecordNodeSetEvent(node, events[1]));
  CUgraphExec executable = instantiate(graph);
  expect_records(executable, events[1]);
  ok(cuGraphExecEventRecordNodeSetEvent(executable, node, events[2]));
  expect_records(executable, events[2]);
}

TEST_F(GraphNodes, EventWaitsCanBeReadAndChanged) {
  const std::array events = {make_event(), make_event(), make_event()};
  CUgraphNode node = get(cuGraphAddEventWaitNode, graph, nullptr, 0, events[0]);
  add_increment(graph, {node});
  EXPECT_EQ(query<CUevent>(cuGraphEventWaitNodeGetEvent, node), events[0]);
  ok(cuGraphEventWaitNodeSetEvent(node, events[1]));
  CUgraphExec executable = instantiate(graph);
  expect_waits(executable, events[1]);
  ok(cuGraphExecEventWaitNodeSetEvent(executable, node, events[2]));
  expect_waits(executable, events[2]);
}

TEST_F(GraphNodes, BatchesOfValuesCanBeReadAndChanged) {
  CUstreamBatchMemOpParams operation = write_of(1);
  const CUDA_BATCH_MEM_OP_NODE_PARAMS parameters = {context, 1, &operation, 0};
  CUgraphNode node = get(cuGraphAddBatchMemOpNode, graph, nullptr, 0, &parameters);
  operation = write_of(2);
  const auto found = query<CUDA_BATCH_MEM_OP_NODE_PARAMS>(cuGraphBatchMemOpNodeGetParams, node);
  EXPECT_EQ(found.ctx, context);
  ASSERT_EQ(found.count, 1);
  EXPECT_EQ(found.paramArray[0].writeValue.value, 1);
  ok(cuGraphBatchMemOpNodeSetParams(node, &parameters));
  CUgraphExec executable = instantiate(graph);
  EXPECT_EQ(run(executable)[0], 2);
  operation = write_of(3);
  ok(cuGraphExecBatchMemOpNodeSetParams(executable, node, &parameters));
  EXPECT_EQ(run(executable)[0], 3);
}

TEST_F(GraphNodes, MemoryAllocatedByOneGraphLivesUntilAnotherFreesIt) {
  CUDA_MEM_ALLOC_NODE_PARAMS parameters = {device_pool(), nullptr, 0, kSize, 0};
  CUgraphNode allocates = get(cuGraphAddMemAllocNode, graph, nullptr, 0, &parameters);
  const auto found = query<CUDA_MEM_ALLOC_NODE_PARAMS>(cuGraphMemAllocNodeGetParams, allocates);
  EXPECT_EQ(std::tie(found.dptr, found.bytesize), std::tie(parameters.dptr, kSize));
  CUgraph second = make_graph();
  CUgraphNode frees = get(cuGraphAddMemFreeNode, second, nullptr, 0, parameters.dptr);
  EXPECT_EQ(query<CUdeviceptr>(cuGraphMemFreeNodeGetParams, frees), parameters.dptr);
  run(graph);
  fill(parameters.dptr, 6, stream);
  EXPECT_EQ(fetch(parameters.dptr, kCount), Ints(kCount, 6));
  run(second);
  EXPECT_EQ(cuDeviceGraphMemTrim(device), CUDA_SUCCESS);
}

TEST_F(GraphNodes, TheGeneralCallAddsNodesThatWorkOnMemory) {
  auto allocates = blank(CU_GRAPH_NODE_TYPE_MEM_ALLOC);
  allocates.alloc = {device_pool(), nullptr, 0, kSize, 0};
  append(allocates);
  const CUdeviceptr scratch = allocates.alloc.dptr;
  auto sets = blank(CU_GRAPH_NODE_TYPE_MEMSET);
  sets.memset = {scratch, kSize, 40, sizeof(int), kCount, 1, context};
  append(sets);
  auto arguments = parameters_of(scratch, kCount);
  auto adds = blank(CU_GRAPH_NODE_TYPE_KERNEL);
  adds.kernel = kernel_node<CUDA_KERNEL_NODE_PARAMS_v3>("increment", arguments.data());
  append(adds);
  auto copies = blank(CU_GRAPH_NODE_TYPE_MEMCPY);
  copies.memcpy = {0, 0, context, describe_run(device_side(data), device_side(scratch), kSize)};
  append(copies);
  auto frees = blank(CU_GRAPH_NODE_TYPE_MEM_FREE);
  frees.free = {scratch};
  append(frees);
  EXPECT_EQ(run(graph), Ints(kCount, 41));
}

TEST_F(GraphNodes, TheGeneralCallAddsTheOtherKinds) {
  std::atomic<int> calls = 0;
  CUstreamBatchMemOpParams operation = write_of(99);
  std::array kinds = {blank(CU_GRAPH_NODE_TYPE_WAIT_EVENT), blank(CU_GRAPH_NODE_TYPE_GRAPH),
                      blank(CU_GRAPH_NODE_TYPE_EMPTY),      blank(CU_GRAPH_NODE_TYPE_BATCH_MEM_OP),
                      blank(CU_GRAPH_NODE_TYPE_HOST),       blank(CU_GRAPH_NODE_TYPE_EVENT_RECORD)};
  kinds[0].eventWait.event = make_event();
  kinds[1].graph.graph = graph_that_fills(10);
  kinds[3].memOp = {context, 1, &operation, 0};
  kinds[4].host = {count_call, &calls};
  kinds[5].eventRecord.event = make_event();
  for (CUgraphNodeParams& kind : kinds) append(kind);
  CUgraphExec executable = instantiate(graph);
  expect_waits(executable, kinds[0].eventWait.event);
  expect_records(executable, kinds[5].eventRecord.event);
  EXPECT_EQ(fetch(data, 3), (Ints{99, 10, 10}));
  EXPECT_EQ(calls, 2);
}

TEST_F(GraphNodes, TheGeneralCallsChangeParameters) {
  std::array<std::atomic<int>, 2> calls{};
  auto fills = blank(CU_GRAPH_NODE_TYPE_KERNEL);
  fills.kernel = kernel_node<CUDA_KERNEL_NODE_PARAMS_v3>("fill", fill_arguments.data());
  CUgraphNode kernel_one = append(fills);
  auto counts = blank(CU_GRAPH_NODE_TYPE_HOST);
  counts.host = {count_call, calls.data()};
  CUgraphNode host_one = append(counts);
  fill_value = 2;
  ok(cuGraphNodeSetParams(kernel_one, &fills));
  EXPECT_EQ(cuGraphNodeSetParams(kernel_one, &counts), CUDA_ERROR_INVALID_VALUE);
  CUgraphExec executable = instantiate(graph);
  EXPECT_EQ(run(executable), Ints(kCount, 2));
  fill_value = 3;
  counts.host.userData = &calls[1];
  ok(cuGraphExecNodeSetParams(executable, kernel_one, &fills));
  ok(cuGraphExecNodeSetParams(executable, host_one, &counts));
  EXPECT_EQ(run(executable), Ints(kCount, 3));
  EXPECT_EQ((Ints{calls[0], calls[1]}), (Ints{1, 1}));
}

TEST_F(GraphNodes, AConditionalBodyFollowsItsDefault) {
  for (const unsigned taken : {1, 0, 1})
    append_if(get(cuGraphConditionalHandleCreate, graph, context, taken, CU_GRAPH_COND_ASSIGN_DEFAULT));
  EXPECT_EQ(run(graph), pattern(kCount, 2));
}

TEST_F(GraphNodes, AConditionalBodyFollowsWhatAKernelSets) {
  CUfunction set_condition = get(cuModuleGetFunction, load_module("conditional.fatbin"), "set_condition");
  for (const unsigned taken : {1, 0, 1}) {
    const auto handle = get(cuGraphConditionalHandleCreate, graph, context, 1 - taken, CU_GRAPH_COND_ASSIGN_DEFAULT);
    auto arguments = parameters_of(handle, taken);
    auto sets = blank(CU_GRAPH_NODE_TYPE_KERNEL);
    sets.kernel = {set_condition, 1, 1, 1, 1, 1, 1, 0, arguments.data(), nullptr, nullptr, nullptr};
    append(sets);
    append_if(handle);
  }
  EXPECT_EQ(run(graph), pattern(kCount, 2));
}

}  // namespace
}  // namespace calrun::test::cuda
