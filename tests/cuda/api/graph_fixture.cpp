#include "tests/cuda/api/graph_fixture.h"

namespace calrun::test::cuda {

Ints GraphTest::run(CUgraphExec executable) {
  ok(cuGraphLaunch(executable, stream));
  ok(cuStreamSynchronize(stream));
  return fetch(data, kCount);
}

CUgraphNode GraphTest::add_increment(CUgraph to, const Nodes& after) const {
  auto arguments = parameters_of(data, kCount);
  const auto parameters = kernel_node("increment", arguments.data());
  return get(cuGraphAddKernelNode, to, after.data(), after.size(), &parameters);
}

CUgraphNode GraphTest::add_fill(CUgraph to, int value, const Nodes& after) const {
  auto arguments = parameters_of(data, value, kCount);
  const auto parameters = kernel_node("fill", arguments.data());
  return get(cuGraphAddKernelNode, to, after.data(), after.size(), &parameters);
}

Nodes nodes_of(CUgraph graph) {
  auto count = query<size_t>(cuGraphGetNodes, graph, nullptr);
  Nodes nodes(count);
  ok(cuGraphGetNodes(graph, nodes.data(), &count));
  return nodes;
}

CUgraphNodeType type_of(CUgraphNode node) { return query<CUgraphNodeType>(cuGraphNodeGetType, node); }

}  // namespace calrun::test::cuda
