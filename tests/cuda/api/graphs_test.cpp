#include <unistd.h>

#include <memory>
#include <set>

#include "tests/cuda/api/graph_fixture.h"

namespace calrun::test::cuda {
namespace {

struct Graphs : GraphTest {
  using Edges = std::set<std::pair<CUgraphNode, CUgraphNode>>;

  Edges edges() const {
    auto count = query<size_t>(cuGraphGetEdges, graph, nullptr, nullptr, nullptr);
    Nodes from(count);
    Nodes to(count);
    std::vector<CUgraphEdgeData> details(count);
    ok(cuGraphGetEdges(graph, from.data(), to.data(), details.data(), &count));
    Edges found;
    for (size_t index = 0; index < count; ++index) found.emplace(from[index], to[index]);
    return found;
  }

  // The counter outlives the test, as nothing can wait for the destructor.
  static CUuserObject make_user_object(const std::shared_ptr<std::atomic<int>>& destroyed) {
    using Counter = std::shared_ptr<std::atomic<int>>;
    const CUhostFn destroy = [](void* counter) { ++**std::unique_ptr<Counter>(static_cast<Counter*>(counter)); };
    return get(cuUserObjectCreate, new Counter(destroyed), destroy, 1, CU_USER_OBJECT_NO_DESTRUCTOR_SYNC);
  }
};

TEST_F(Graphs, AnEmptyOneRunsAndDoesNothing) {
  EXPECT_EQ(nodes_of(graph), Nodes{});
  EXPECT_EQ(run(graph), pattern(kCount));
  CUgraph refused = nullptr;
  EXPECT_EQ(cuGraphCreate(&refused, 1), CUDA_ERROR_INVALID_VALUE);
}

TEST_F(Graphs, KnowTheirTopology) {
  CUgraphNode top = add_fill(graph, 1);
  CUgraphNode left = add_increment(graph, {top});
  CUgraphNode right = get(cuGraphAddEmptyNode, graph, &top, 1);
  CUgraphNode bottom = add_increment(graph, {left, right});
  EXPECT_EQ(type_of(right), CU_GRAPH_NODE_TYPE_EMPTY);
  EXPECT_EQ(edges(), (Edges{{top, left}, {top, right}, {left, bottom}, {right, bottom}}));

  Nodes found(3, bottom);
  size_t count = found.size();
  ok(cuGraphGetRootNodes(graph, found.data(), &count));
  EXPECT_EQ(count, 1);
  EXPECT_EQ(found, (Nodes{top, nullptr, nullptr}));
  count = found.size();
  ok(cuGraphNodeGetDependencies(bottom, found.data(), nullptr, &count));
  EXPECT_EQ(std::set(found.begin(), found.begin() + count), (std::set{left, right}));
  count = found.size();
  ok(cuGraphNodeGetDependentNodes(left, found.data(), nullptr, &count));
  EXPECT_EQ(Nodes(found.begin(), found.begin() + count), Nodes{bottom});
  EXPECT_EQ(run(graph), Ints(kCount, 3));
}

TEST_F(Graphs, EdgesAndNodesCanBeAddedAndRemoved) {
  CUgraphNode adds = add_increment(graph);
  CUgraphNode fills = add_fill(graph, 10);
  ok(cuGraphAddDependencies(graph, &fills, &adds, nullptr, 1));
  EXPECT_EQ(cuGraphAddDependencies(graph, &fills, &adds, nullptr, 1), CUDA_ERROR_INVALID_VALUE);
  EXPECT_EQ(run(graph), Ints(kCount, 11));
  ok(cuGraphRemoveDependencies(graph, &fills, &adds, nullptr, 1));
  EXPECT_EQ(cuGraphRemoveDependencies(graph, &fills, &adds, nullptr, 1), CUDA_ERROR_INVALID_VALUE);
  ok(cuGraphAddDependencies(graph, &adds, &fills, nullptr, 1));
  EXPECT_EQ(run(graph), Ints(kCount, 10));
  ok(cuGraphDestroyNode(fills));
  EXPECT_EQ(nodes_of(graph), Nodes{adds});
  EXPECT_EQ(edges(), Edges{});
  EXPECT_EQ(run(graph), Ints(kCount, 11));
}

TEST_F(Graphs, ANodeCannotDependOnOneOfAnotherGraph) {
  CUgraphNode stranger = add_increment(make_graph());
  CUgraphNode refused = nullptr;
  EXPECT_EQ(cuGraphAddEmptyNode(&refused, graph, &stranger, 1), CUDA_ERROR_INVALID_VALUE);
}

TEST_F(Graphs, ACloneGoesItsOwnWay) {
  CUgraphNode first = add_fill(graph, 10);
  CUgraph clone = keep(get(cuGraphClone, graph), cuGraphDestroy);
  CUgraphNode twin = get(cuGraphNodeFindInClone, first, clone);
  EXPECT_NE(twin, first);
  EXPECT_EQ(nodes_of(clone), Nodes{twin});
  add_increment(clone, {twin});
  EXPECT_EQ(run(clone), Ints(kCount, 11));
  EXPECT_EQ(run(graph), Ints(kCount, 10));
  EXPECT_EQ(cuGraphNodeFindInClone(&twin, add_increment(graph), clone), CUDA_ERROR_INVALID_VALUE);
}

TEST_F(Graphs, LaunchesKeepStreamOrderAndOutliveTheirExecutable) {
  add_increment(graph);
  CUgraphExec executable = get(cuGraphInstantiate, graph, 0);
  ok(cuGraphUpload(executable, stream));
  Gate gate = hold(stream);
  gate.open_soon();
  fill(data, 10, stream);
  for (int round = 0; round < 100; ++round) ok(cuGraphLaunch(executable, round % 2 == 0 ? nullptr : stream));
  ok(cuGraphExecDestroy(executable));
  EXPECT_EQ(fetch(data, kCount), Ints(kCount, 110));
}

TEST_F(Graphs, CanBeInstantiatedWithParameters) {
  add_increment(graph);
  CUDA_GRAPH_INSTANTIATE_PARAMS parameters = {
      CUDA_GRAPH_INSTANTIATE_FLAG_UPLOAD | CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH, stream, nullptr,
      CUDA_GRAPH_INSTANTIATE_ERROR};
  CUgraphExec executable = keep(get(cuGraphInstantiateWithParams, graph, &parameters), cuGraphExecDestroy);
  EXPECT_EQ(parameters.result_out, CUDA_GRAPH_INSTANTIATE_SUCCESS);
  EXPECT_EQ(query<cuuint64_t>(cuGraphExecGetFlags, executable), CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH);
  EXPECT_EQ(run(executable), pattern(kCount, 1));
}

TEST_F(Graphs, AnExecutableIsUpdatedOnlyFromAGraphOfTheSameShape) {
  add_increment(graph, {add_fill(graph, 10)});
  CUgraphExec executable = instantiate(graph);
  CUgraph alike = make_graph();
  CUgraphNode last = add_increment(alike, {add_fill(alike, 20)});
  EXPECT_EQ(query<CUgraphExecUpdateResultInfo>(cuGraphExecUpdate, executable, alike).result,
            CU_GRAPH_EXEC_UPDATE_SUCCESS);
  EXPECT_EQ(run(executable), Ints(kCount, 21));
  add_increment(alike, {last});
  CUgraphExecUpdateResultInfo outcome{};
  EXPECT_EQ(cuGraphExecUpdate(executable, alike, &outcome), CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE);
  EXPECT_EQ(outcome.result, CU_GRAPH_EXEC_UPDATE_ERROR_TOPOLOGY_CHANGED);
  EXPECT_EQ(run(executable), Ints(kCount, 21));
}

TEST_F(Graphs, ADisabledNodeIsSkipped) {
  CUgraphNode middle = add_increment(graph, {add_fill(graph, 10)});
  add_increment(graph, {middle});
  CUgraphExec executable = instantiate(graph);
  for (const unsigned enabled : {0, 1}) {
    ok(cuGraphNodeSetEnabled(executable, middle, enabled));
    EXPECT_EQ(query<unsigned>(cuGraphNodeGetEnabled, executable, middle), enabled);
    EXPECT_EQ(run(executable), Ints(kCount, 11 + enabled));
  }
}

TEST_F(Graphs, AUserObjectIsDestroyedWithItsLastReference) {
  const auto destroyed = std::make_shared<std::atomic<int>>();
  CUuserObject object = make_user_object(destroyed);
  ok(cuUserObjectRetain(object, 2));
  ok(cuGraphRetainUserObject(graph, object, 1, 0));
  ok(cuUserObjectRelease(object, 3));
  linger();
  EXPECT_EQ(*destroyed, 0);
  ok(cuGraphReleaseUserObject(graph, object, 1));
  EXPECT_TRUE(eventually([&] { return *destroyed == 1; }));
}

TEST_F(Graphs, AnExecutableKeepsItsGraphsUserObjects) {
  const auto destroyed = std::make_shared<std::atomic<int>>();
  CUgraph owner = get(cuGraphCreate, 0);
  add_increment(owner);
  ok(cuGraphRetainUserObject(owner, make_user_object(destroyed), 1, CU_GRAPH_USER_OBJECT_MOVE));
  CUgraphExec executable = get(cuGraphInstantiate, owner, 0);
  ok(cuGraphDestroy(owner));
  EXPECT_EQ(run(executable), pattern(kCount, 1));
  EXPECT_EQ(*destroyed, 0);
  ok(cuGraphExecDestroy(executable));
  ok(cuCtxSynchronize());
  EXPECT_TRUE(eventually([&] { return *destroyed == 1; }));
}

TEST_F(Graphs, ArePrintedToAPathRelativeToTheProgram) {
  add_increment(graph);
  const auto before = std::filesystem::current_path();
  defer([before] { std::filesystem::current_path(before); });
  std::filesystem::current_path(std::filesystem::temp_directory_path());
  const std::string name = "cuda-api-tests-" + std::to_string(getpid()) + ".dot";
  ok(cuGraphDebugDotPrint(graph, name.c_str(), 0));
  EXPECT_NE(read_file(name).find("digraph"), std::string::npos);
  std::filesystem::remove(name);
}

}  // namespace
}  // namespace calrun::test::cuda
