#include "tests/cuda/api/fixture.h"

#include <sys/mman.h>

#include <chrono>
#include <cstring>
#include <future>

void PrintTo(CUresult status, std::ostream* out) { *out << calrun::test::cuda::name_of(status); }

namespace calrun::test::cuda {

void PrintTo(HostKind kind, std::ostream* out) {
  *out << std::array{"Pageable", "Pinned", "Registered"}.at(static_cast<size_t>(kind));
}

Gate::Gate(CUfunction wait_for_flag, int* pinned_flag, CUstream stream) : flag_(*pinned_flag) {
  ok(launch(wait_for_flag, {}, stream, pinned_flag));
}

Gate::~Gate() {
  if (opener_.joinable()) opener_.join();
  open();
  EXPECT_EQ(cuCtxSynchronize(), CUDA_SUCCESS);
}

void Gate::open() { flag_ = 1; }

void Gate::open_soon() {
  opener_ = std::thread([this] {
    linger();
    open();
  });
}

bool Gate::is_open() const { return flag_ != 0; }

CudaTest::CudaTest() : device(first_device()), context(get(cuCtxCreate, nullptr, 0, device)) {
  constexpr size_t kMostGates = 64;
  basic = load_module("basic.fatbin");
  stream = make_stream();
  data = upload(pattern(kCount));
  next_flag_ = pinned(kMostGates);
}

CudaTest::~CudaTest() {
  EXPECT_EQ(cuCtxSetCurrent(context), CUDA_SUCCESS);
  EXPECT_EQ(cuCtxSynchronize(), CUDA_SUCCESS);
  for (; !deferred_.empty(); deferred_.pop_back()) deferred_.back()();
  buffers_.clear();
  EXPECT_EQ(cuCtxDestroy(context), CUDA_SUCCESS);
}

void CudaTest::defer(std::function<void()> clean_up) { deferred_.push_back(std::move(clean_up)); }

CUfunction CudaTest::kernel(const char* name) const { return get(cuModuleGetFunction, basic, name); }

CUstream CudaTest::make_stream(unsigned flags) { return keep(get(cuStreamCreate, flags), cuStreamDestroy); }

CUevent CudaTest::make_event(unsigned flags) { return keep(get(cuEventCreate, flags), cuEventDestroy); }

CUdeviceptr CudaTest::allocate(size_t size) { return buffers_.emplace_back(size).address(); }

void* CudaTest::allocate_host(HostKind kind, size_t size) {
  if (kind == HostKind::kPinned) return std::memset(keep(get(cuMemAllocHost, size), cuMemFreeHost), 0, size);
  void* pages = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (pages == MAP_FAILED) throw std::bad_alloc();
  defer([=] { munmap(pages, size); });
  if (kind == HostKind::kPageable) return pages;
  ok(cuMemHostRegister(pages, size, 0));
  return keep(pages, cuMemHostUnregister);
}

Gate CudaTest::hold(CUstream held) { return {kernel("wait_for_flag"), next_flag_++, held}; }

void CudaTest::increment(CUdeviceptr ints, CUstream on) const {
  ok(launch(kernel("increment"), threads(kCount), on, ints, kCount));
}

void CudaTest::fill(CUdeviceptr ints, int value, CUstream on) const {
  ok(launch(kernel("fill"), threads(kCount), on, ints, value, kCount));
}

int CudaTest::attribute(CUdevice_attribute which) const { return get(cuDeviceGetAttribute, which, device); }

CUdevice first_device() {
  ok(cuInit(0));
  return get(cuDeviceGet, 0);
}

void CUDA_CB count_call(void* counter) { ++*static_cast<std::atomic<int>*>(counter); }

void linger() { std::this_thread::sleep_for(std::chrono::milliseconds(20)); }

bool eventually(const std::function<bool()>& condition) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(30);
  while (!condition()) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    std::this_thread::yield();
  }
  return true;
}

void on_another_thread(const std::function<void()>& work) { std::async(std::launch::async, work).get(); }

}  // namespace calrun::test::cuda
