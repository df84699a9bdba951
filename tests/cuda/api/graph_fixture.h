#pragma once

#include "tests/cuda/api/fixture.h"

namespace calrun::test::cuda {

using Nodes = std::vector<CUgraphNode>;

// Starts with an empty graph.
struct GraphTest : CudaTest {
  CUgraph make_graph() { return keep(get(cuGraphCreate, 0), cuGraphDestroy); }
  CUgraphExec instantiate(CUgraph from) { return keep(get(cuGraphInstantiate, from, 0), cuGraphExecDestroy); }

  // These return the ints at `data` afterwards.
  Ints run(CUgraphExec executable);
  Ints run(CUgraph from) { return run(instantiate(from)); }

  // For kCount threads.
  template <class Parameters = CUDA_KERNEL_NODE_PARAMS>
  Parameters kernel_node(const char* name, void** arguments) const {
    const Shape shape = threads(kCount);
    return {kernel(name), shape.grid[0], 1, 1, shape.block[0], 1, 1, 0, arguments, nullptr, nullptr, nullptr};
  }

  // Kernel nodes that work on `data`.
  CUgraphNode add_increment(CUgraph to, const Nodes& after = {}) const;
  CUgraphNode add_fill(CUgraph to, int value, const Nodes& after = {}) const;

  CUgraph graph = make_graph();
};

Nodes nodes_of(CUgraph graph);
CUgraphNodeType type_of(CUgraphNode node);

}  // namespace calrun::test::cuda
