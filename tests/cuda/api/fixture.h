#pragma once

// These tests use only the CUDA Driver API, and assert only what NVIDIA's driver is documented or well known to do.
// They run bare and forwarded, on the test driver and on a GPU. Suites named Forwarded* are left out of the bare run:
// they show what only the shared route does.

#include <cuda.h>
#include <gtest/gtest.h>

#include <atomic>
#include <deque>
#include <functional>
#include <thread>

#include "tests/cuda/support/driver.h"

// For GoogleTest, which looks beside the type.
void PrintTo(CUresult status, std::ostream* out);

namespace calrun::test::cuda {

// How many ints most tests work on.
inline constexpr int kCount = 100;
inline constexpr size_t kSize = kCount * sizeof(int);
inline constexpr size_t kMiB = size_t{1} << 20;

enum class HostKind { kPageable, kPinned, kRegistered };
inline constexpr std::array kHostKinds = {HostKind::kPageable, HostKind::kPinned, HostKind::kRegistered};
void PrintTo(HostKind kind, std::ostream* out);

// Holds a stream back with a kernel that spins until the gate opens. A GPU may wait for that kernel in any call that
// allocates, frees or loads, so tests do those things first.
class Gate {
 public:
  Gate(CUfunction wait_for_flag, int* pinned_flag, CUstream stream);
  Gate(const Gate&) = delete;
  Gate& operator=(const Gate&) = delete;
  // Opens, and waits for the context's work, which may use the test's local variables.
  ~Gate();

  void open();
  // From another thread, so that this one can make a call that waits.
  void open_soon();
  bool is_open() const;

 private:
  std::atomic_ref<int> flag_;
  std::thread opener_;
};

// A fresh context on the first device, with the basic kernels, a blocking stream and kCount ints that rise from 0.
class CudaTest : public ::testing::Test {
 public:
  CudaTest();
  ~CudaTest() override;

  // For what does not go with the context. The last deferred runs first.
  void defer(std::function<void()> clean_up);
  template <class Handle>
  Handle keep(Handle handle, CUresult (*destroy)(Handle)) {
    defer([=] { EXPECT_EQ(destroy(handle), CUDA_SUCCESS); });
    return handle;
  }

  CUfunction kernel(const char* name) const;
  CUstream make_stream(unsigned flags = CU_STREAM_DEFAULT);
  CUevent make_event(unsigned flags = CU_EVENT_DEFAULT);
  CUdeviceptr allocate(size_t size);
  template <class T>
  CUdeviceptr upload(const std::vector<T>& values) {
    return buffers_.emplace_back(values).address();
  }
  // Zeroed.
  template <class T = int>
  T* host_memory(HostKind kind, size_t count) {
    return static_cast<T*>(allocate_host(kind, count * sizeof(T)));
  }
  int* pinned(size_t count) { return host_memory(HostKind::kPinned, count); }
  Gate hold(CUstream held);

  // Launches on kCount ints.
  void increment(CUdeviceptr ints, CUstream on) const;
  void fill(CUdeviceptr ints, int value, CUstream on) const;

  int attribute(CUdevice_attribute which) const;
  CUmemLocation on_device() const { return {CU_MEM_LOCATION_TYPE_DEVICE, device}; }

  CUdevice device;
  CUcontext context;
  CUmodule basic = nullptr;
  CUstream stream = nullptr;
  CUdeviceptr data = 0;

 private:
  void* allocate_host(HostKind kind, size_t size);

  std::vector<std::function<void()>> deferred_;
  std::deque<DeviceBuffer> buffers_;
  int* next_flag_ = nullptr;
};

// The first device, with the driver initialised.
CUdevice first_device();

inline Ints ints_at(const int* host) { return {host, host + kCount}; }

// A host function that adds one to a std::atomic<int>.
void CUDA_CB count_call(void* counter);

// Gives work that should be held back the chance to run. No passing result depends on the time.
void linger();
// The limit only turns a hang into a failure.
bool eventually(const std::function<bool()>& condition);
// Waits for it, and passes on what it throws.
void on_another_thread(const std::function<void()>& work);

}  // namespace calrun::test::cuda
