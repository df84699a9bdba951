// An ordinary program of the CUDA runtime. It is linked with the static and with the shared cudart.

#include <unistd.h>

#include <cstdio>
#include <vector>

#include "tests/hardware/programs/stages.h"

namespace calrun::hardware {

constexpr int kBlocks = 4;
constexpr int kThreads = 64;
constexpr int kCount = kBlocks * kThreads;
constexpr size_t kSize = kCount * sizeof(int);

__device__ int counter = 7;

// Adds `times` its index to each item.
__global__ void add_index(int* data, int times) {
  const int index = blockIdx.x * blockDim.x + threadIdx.x;
  data[index] += times * index;
}
__global__ void double_counter() { counter *= 2; }
__global__ void say(int id) { printf("kernel says %d\n", id); }

namespace {

void ok(cudaError_t status, int line = __builtin_LINE()) {
  if (status != cudaSuccess) require(false, "line " + std::to_string(line) + ": " + cudaGetErrorName(status));
}

void launch(int* data, int times, cudaStream_t stream = nullptr) {
  add_index<<<kBlocks, kThreads, 0, stream>>>(data, times);
  ok(cudaGetLastError());
}

void require_multiples(const int* values, int times) {
  for (int i = 0; i < kCount; ++i) require(values[i] == times * i, "wrong result");
}

void require_on_device(const int* data, int times) {
  std::vector<int> values(kCount, -1);
  ok(cudaMemcpy(values.data(), data, kSize, cudaMemcpyDeviceToHost));
  require_multiples(values.data(), times);
}

int* zeros() {
  int* data = nullptr;
  ok(cudaMalloc(&data, kSize));
  ok(cudaMemset(data, 0, kSize));
  require_on_device(data, 0);
  return data;
}

int read_counter() {
  int value = 0;
  ok(cudaMemcpyFromSymbol(&value, counter, sizeof value));
  return value;
}

void use_symbol() {
  require(read_counter() == 7, "wrong first value");
  const int value = 21;
  ok(cudaMemcpyToSymbol(counter, &value, sizeof value));
  double_counter<<<1, 1>>>();
  require(read_counter() == 2 * value, "wrong result");
}

void use_streams() {
  int* data = zeros();
  int* pinned = nullptr;
  cudaStream_t first = nullptr;
  cudaStream_t second = nullptr;
  cudaEvent_t done = nullptr;
  ok(cudaMallocHost(&pinned, kSize));
  ok(cudaStreamCreate(&first));
  ok(cudaStreamCreateWithFlags(&second, cudaStreamNonBlocking));
  ok(cudaEventCreate(&done));
  launch(data, 2, first);
  ok(cudaEventRecord(done, first));
  ok(cudaStreamWaitEvent(second, done));
  launch(data, 3, second);
  ok(cudaMemcpyAsync(pinned, data, kSize, cudaMemcpyDeviceToHost, second));
  ok(cudaStreamSynchronize(second));
  require_multiples(pinned, 5);
  ok(cudaEventDestroy(done));
  ok(cudaStreamDestroy(first));
  ok(cudaStreamDestroy(second));
  ok(cudaFreeHost(pinned));
  ok(cudaFree(data));
}

// Leaves its objects to the reset.
void use_graph() {
  int* data = zeros();
  cudaStream_t stream = nullptr;
  cudaGraph_t graph = nullptr;
  cudaGraphExec_t executable = nullptr;
  ok(cudaStreamCreate(&stream));
  ok(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  launch(data, 1, stream);
  launch(data, 2, stream);
  ok(cudaStreamEndCapture(stream, &graph));
  ok(cudaGraphInstantiate(&executable, graph));
  for (int i = 0; i < 3; ++i) ok(cudaGraphLaunch(executable, stream));
  ok(cudaStreamSynchronize(stream));
  require_on_device(data, 9);
}

void use_kernel() {
  int* data = zeros();
  launch(data, 3);
  require_on_device(data, 3);
  ok(cudaFree(data));
}

size_t free_memory() {
  size_t free = 0;
  size_t total = 0;
  ok(cudaMemGetInfo(&free, &total));
  require(total == memory_limit(), "the total is not the limit");
  return free;
}

void require_refused(cudaError_t status) {
  require(status == cudaErrorMemoryAllocation, "the limit does not hold");
  cudaGetLastError();
}

// Each way of allocating takes most of the limit in turn. The last is left to the reset.
void use_up_limit() {
  const size_t most = memory_limit() / 4 * 3;
  void* first = nullptr;
  void* second = nullptr;
  cudaStream_t stream = nullptr;
  cudaMemPool_t pool = nullptr;
  uint64_t keep_all = UINT64_MAX;
  ok(cudaStreamCreate(&stream));
  ok(cudaDeviceGetDefaultMemPool(&pool, 0));
  ok(cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &keep_all));
  ok(cudaMallocAsync(&first, most, stream));
  require_refused(cudaMallocAsync(&second, most, stream));
  ok(cudaFreeAsync(first, stream));
  ok(cudaStreamSynchronize(stream));
  require(free_memory() <= memory_limit() - most, "what the pool keeps does not count");

  cudaGraph_t graph = nullptr;
  cudaGraphExec_t executable = nullptr;
  ok(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  for (int round = 0; round < 3; ++round) {
    ok(cudaMallocAsync(&first, most, stream));
    ok(cudaMemsetAsync(first, round, kSize, stream));
    ok(cudaFreeAsync(first, stream));
  }
  ok(cudaStreamEndCapture(stream, &graph));
  ok(cudaGraphInstantiate(&executable, graph));
  ok(cudaGraphLaunch(executable, stream));
  ok(cudaStreamSynchronize(stream));
  require(free_memory() <= memory_limit() - most, "a graph's memory does not count");
  ok(cudaGraphExecDestroy(executable));
  ok(cudaGraphDestroy(graph));

  ok(cudaMalloc(&first, most));
  require_refused(cudaMalloc(&second, most));
}

void stages() {
  stage("devices");
  int count = 0;
  cudaDeviceProp properties{};
  ok(cudaGetDeviceCount(&count));
  ok(cudaGetDeviceProperties(&properties, 0));
  std::printf("%d device(s), the first %s\n", count, properties.name);
  stage("context");
  ok(cudaSetDevice(0));
  stage("memory");
  ok(cudaFree(zeros()));
  stage("kernel");
  use_kernel();
  stage("symbol");
  use_symbol();
  stage("printf");
  require_output(STDOUT_FILENO, "kernel says " + std::to_string(getpid()), [] {
    say<<<1, 1>>>(getpid());
    ok(cudaDeviceSynchronize());
  });
  stage("streams");
  use_streams();
  stage("graph capture");
  use_graph();
  stage("limit");
  if (memory_limit() != 0) use_up_limit();
  report_own_context();
  stage("reset");
  ok(cudaDeviceReset());
  stage("after the reset");
  if (memory_limit() != 0) require(free_memory() == memory_limit(), "a charge outlives the reset");
  use_symbol();
  use_kernel();
}

}  // namespace
}  // namespace calrun::hardware

int main() { return calrun::hardware::run_stages(calrun::hardware::stages); }
