#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/opencl/api/fixture.h"

namespace calrun::test {
namespace {

// Buffers on the application's own memory, where the device uses that in place.
struct OwnMemory : ApiTest {
  void SetUp() override {
    if (!is_pocl()) GTEST_SKIP() << "the specification lets a driver keep a copy";
  }
  cl_mem buffer_on(int* start, size_t count, cl_mem_flags flags = 0) const {
    return clCreateBuffer(context, CL_MEM_USE_HOST_PTR | flags, count * sizeof(int), start, nullptr);
  }
  void add_to(cl_mem buffer, size_t count, int amount) {
    set_arguments(add, buffer, amount);
    ok(launch(add, count));
    ok(clFinish(queue));
  }
  static int* mapping(int flags) {
    return static_cast<int*>(mmap(nullptr, kCount * sizeof(int), PROT_READ | PROT_WRITE, flags | MAP_ANONYMOUS, -1, 0));
  }

  static constexpr size_t kCount = 8192;
  cl_kernel add = make_kernel("add");
};

TEST_F(OwnMemory, HostAndKernelsSeeEachOthersWritesWithoutAMapAndNeighboursAreLeftAlone) {
  std::array<int, kCount> stack{};
  std::vector<int> heap(kCount);
  for (int* whole : {stack.data(), heap.data(), mapping(MAP_PRIVATE), mapping(MAP_SHARED)}) {
    cl_mem buffer = buffer_on(whole + 32, kCount - 64);
    std::ranges::copy(pattern(kCount), whole);
    add_to(buffer, kCount - 64, 5);
    whole[kCount / 2] = whole[32] = whole[31] = -1;
    void* mapped = clEnqueueMapBuffer(queue, buffer, CL_TRUE, CL_MAP_READ, 0, 64, 0, nullptr, nullptr, nullptr);
    ok(clEnqueueUnmapMemObject(queue, buffer, mapped, 0, nullptr, nullptr));
    add_to(buffer, kCount - 64, 1);
    ok(clReleaseMemObject(buffer));
    EXPECT_EQ((std::vector{whole[31], whole[32], whole[33], whole[kCount / 2], whole[kCount - 33], whole[kCount - 32]}),
              (std::vector<int>{-1, 0, 39, 0, kCount - 27, kCount - 32}));
  }
}

TEST_F(OwnMemory, ThatIsReadOnlyCanBeMapped) {
  int* start = mapping(MAP_PRIVATE);
  start[5000] = 7;
  mprotect(start, kCount * sizeof(int), PROT_READ);
  cl_mem buffer = keep(buffer_on(start, kCount, CL_MEM_READ_ONLY), clReleaseMemObject);
  EXPECT_EQ(clEnqueueMapBuffer(queue, buffer, CL_TRUE, CL_MAP_READ, 0, kCount * 4, 0, nullptr, nullptr, nullptr),
            start);
  ok(clEnqueueUnmapMemObject(queue, buffer, start, 0, nullptr, nullptr));
  EXPECT_EQ(read(buffer, kCount)[5000], 7);
}

TEST_F(OwnMemory, AndMappedMemoryKeepForksSnapshot) {
  std::vector<int> own(kCount);
  keep(buffer_on(own.data(), kCount), clReleaseMemObject);
  cl_mem buffer = make_buffer(own, CL_MEM_ALLOC_HOST_PTR);
  auto* mapped =
      static_cast<int*>(clEnqueueMapBuffer(queue, buffer, CL_TRUE, CL_MAP_WRITE, 0, 4, 0, nullptr, nullptr, nullptr));
  own[5000] = *mapped = 3;
  const pid_t child = fork();
  if (child == 0) _exit(std::exchange(own[5000], 9) + std::exchange(*mapped, 9));
  ++own[5000];
  int status = 0;
  waitpid(child, &status, 0);
  EXPECT_EQ((std::vector{status, own[5000], *mapped}), (std::vector{6 << 8, 4, 3}));
  ok(clEnqueueUnmapMemObject(queue, buffer, mapped, 0, nullptr, nullptr));
}

TEST_F(OwnMemory, HasAReadsDataByTheTimeALaterKernelShowsThatItIsDone) {
  std::vector<int> flags(kCount);
  std::vector<int> target(kCount);
  cl_mem flag = buffer_on(flags.data(), kCount);
  ok(clEnqueueReadBuffer(queue, make_buffer(pattern(kCount)), CL_FALSE, 0, kCount * 4, target.data(), 0, nullptr,
                         nullptr));
  set_arguments(add, flag, 1);
  ok(launch(add, kCount));
  ok(clFlush(queue));
  EXPECT_TRUE(eventually([&] { return std::atomic_ref(flags[5000]) == 1; }));
  EXPECT_EQ(target, pattern(kCount));
  ok(clFinish(queue));
  ok(clReleaseMemObject(flag));
}

}  // namespace
}  // namespace calrun::test
