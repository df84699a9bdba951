#include "tests/cuda/api/graph_fixture.h"

namespace calrun::test::cuda {
namespace {

struct EntryPoints : GraphTest {
  // As a program built with that version of CUDA gets it.
  template <class Function>
  static Function* older(const char* name, int version = 12040, cuuint64_t flags = CU_GET_PROC_ADDRESS_DEFAULT) {
    void* found = nullptr;
    ok(cuGetProcAddress(name, &found, version, flags, nullptr));
    if (found == nullptr) throw std::runtime_error(std::string("no ") + name);
    return reinterpret_cast<Function*>(found);
  }
};

TEST(Errors, HaveNamesAndDescriptions) {
  EXPECT_STREQ(query<const char*>(cuGetErrorName, CUDA_SUCCESS), "CUDA_SUCCESS");
  EXPECT_STREQ(query<const char*>(cuGetErrorName, CUDA_ERROR_ILLEGAL_ADDRESS), "CUDA_ERROR_ILLEGAL_ADDRESS");
  EXPECT_STRNE(query<const char*>(cuGetErrorString, CUDA_ERROR_OUT_OF_MEMORY), "");
  for (const auto describe : {cuGetErrorName, cuGetErrorString}) {
    const char* text = "";
    EXPECT_EQ(describe(static_cast<CUresult>(998), &text), CUDA_ERROR_INVALID_VALUE);
    EXPECT_EQ(text, nullptr);
  }
}

TEST_F(EntryPoints, ALookUpSaysWhyItFoundNothing) {
  const auto look_up = [](const char* name, int version) {
    void* found = &version;
    const auto status = query<CUdriverProcAddressQueryResult>(cuGetProcAddress, name, &found, version, 0);
    EXPECT_EQ(found != nullptr, status == CU_GET_PROC_ADDRESS_SUCCESS) << name;
    return status;
  };
  EXPECT_EQ(look_up("cuMemAllocAsync", 13000), CU_GET_PROC_ADDRESS_SUCCESS);
  EXPECT_EQ(look_up("cuMemAllocAsync", 11000), CU_GET_PROC_ADDRESS_VERSION_NOT_SUFFICIENT);
  EXPECT_EQ(look_up("cuAbsent", 13000), CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND);
}

TEST_F(EntryPoints, TheOlderContextCallsWork) {
  auto* create = older<CUresult(CUcontext*, CUexecAffinityParam*, int, unsigned, CUdevice)>("cuCtxCreate");
  CUcontext made = get(create, nullptr, 0, CU_CTX_SCHED_YIELD, device);
  EXPECT_EQ(get(cuCtxGetCurrent), made);
  EXPECT_EQ(get(cuCtxGetFlags) & CU_CTX_SCHED_MASK, CU_CTX_SCHED_YIELD);
  EXPECT_EQ(get(older<CUresult(CUdevice*)>("cuCtxGetDevice")), device);
  EXPECT_EQ(older<CUresult()>("cuCtxSynchronize")(), CUDA_SUCCESS);
  ok(cuCtxDestroy(made));
}

TEST_F(EntryPoints, TheOlderEdgeQueriesWork) {
  CUgraphNode first = add_fill(graph, 1);
  CUgraphNode second = add_increment(graph, {first});
  using WithData = CUresult(CUgraph, CUgraphNode*, CUgraphNode*, CUgraphEdgeData*, size_t*);
  EXPECT_EQ(query<size_t>(older<WithData>("cuGraphGetEdges"), graph, nullptr, nullptr, nullptr), 1);

  // Edge data came with 12.3.
  auto* without_data = older<CUresult(CUgraph, CUgraphNode*, CUgraphNode*, size_t*)>("cuGraphGetEdges", 12020);
  Nodes ends(2);
  size_t count = 1;
  ok(without_data(graph, ends.data(), &ends[1], &count));
  EXPECT_EQ(ends, (Nodes{first, second}));
}

TEST_F(EntryPoints, BothOlderPrefetchesWork) {
  const CUdeviceptr managed = keep(get(cuMemAllocManaged, kSize, CU_MEM_ATTACH_GLOBAL), cuMemFree);
  using ByLocation = CUresult(CUdeviceptr, size_t, CUmemLocation, unsigned, CUstream);
  ok(older<ByLocation>("cuMemPrefetchAsync")(managed, kSize, on_device(), 0, stream));
  fill(managed, 5, stream);

  // Locations came with 12.2.
  auto* by_device = older<CUresult(CUdeviceptr, size_t, CUdevice, CUstream)>("cuMemPrefetchAsync", 12010);
  ok(by_device(managed, kSize, CU_DEVICE_CPU, stream));
  ok(cuStreamSynchronize(stream));
  EXPECT_EQ(ints_at(pointer_to(managed)), Ints(kCount, 5));
}

TEST_F(EntryPoints, AFlagChoosesWhichStreamNullMeans) {
  using GetId = CUresult(CUstream, unsigned long long*);
  for (const auto& [flag, meant] : {std::pair(CU_GET_PROC_ADDRESS_LEGACY_STREAM, CU_STREAM_LEGACY),
                                    std::pair(CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM, CU_STREAM_PER_THREAD)}) {
    EXPECT_EQ(query<unsigned long long>(older<GetId>("cuStreamGetId", 12040, flag), nullptr),
              query<unsigned long long>(cuStreamGetId, meant));
  }
}

}  // namespace
}  // namespace calrun::test::cuda
