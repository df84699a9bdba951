// Random CUDA calls, valid and not.

#include <atomic>
#include <utility>

#include "tests/cuda/support/driver.h"
#include "tests/stress/property/sequence.h"

namespace calrun::test::property {
namespace {

using namespace cuda;

CUcontext enter_primary_context() {
  ok(cuInit(0));
  CUcontext context = get(cuDevicePrimaryCtxRetain, 0);
  ok(cuCtxSetCurrent(context));
  return context;
}

struct SharedContext {
  CUcontext context = enter_primary_context();
  CUmodule module = load_module("basic.fatbin");
  CUfunction fill = get(cuModuleGetFunction, module, "fill");
  CUfunction increment = get(cuModuleGetFunction, module, "increment");
  CUstream stream = get(cuStreamCreate, CU_STREAM_NON_BLOCKING);
  DeviceBuffer tally{Ints(kTallyItems)};
};

class CudaActor : public Actor {
 public:
  CudaActor(SharedContext& shared, unsigned seed, unsigned place) : Actor(seed, place), shared_(shared) {}

 private:
  // What a host function saw of pinned memory, before it changed it.
  struct Sighting {
    char* data;
    size_t size;
    size_t digest = 0;
  };

  void start() override {
    // The thread has no context yet.
    CALL(cuStreamCreate, &stream_, 0);
    CALL(cuCtxSetCurrent, shared_.context);
    CALL(cuStreamCreate, &stream_, stream_flags_);
    for (CUevent* event : {&last_, &offered_event_}) CALL(cuEventCreate, event, CU_EVENT_DEFAULT);
    pinned_ = static_cast<char*>(get(cuMemAllocHost, kHostCapacity));
    gate_ = static_cast<unsigned*>(get(cuMemAllocHost, sizeof *gate_));
    scribble(pinned_, kHostCapacity);
    for (CUdeviceptr& buffer : buffers_) buffer = new_buffer();
  }

  void stop() override {
    for (CUdeviceptr buffer : buffers_) CALL(cuMemFree, buffer);
    CALL(cuMemFreeHost, pinned_);
    CALL(cuMemFreeHost, gate_);
    for (CUevent event : {last_, offered_event_}) CALL(cuEventDestroy, event);
    CALL(cuStreamDestroy, stream_);
  }

  CUdeviceptr new_buffer() {
    CUdeviceptr made = 0;
    one_in(2) ? CALL(cuMemAlloc, &made, kCapacity) : CALL(cuMemAllocAsync, &made, kCapacity, stream_);
    CALL(cuMemcpyHtoDAsync, made, pinned_, kCapacity, stream_);
    return made;
  }
  // A copy with pageable memory may block.
  char* any_host_memory() { return mostly(host_memory(held_ || one_in(2)), {nullptr}); }

  void command() override {
    const size_t side = below(2);
    const auto [offset, size] = any_range();
    const CUdeviceptr device = mostly(buffers_.at(side) + offset, {0});
    const CUdeviceptr other = buffers_.at(1 - side) + valid_range().offset;
    const unsigned value = below(1000);
    const size_t choice = below(14);
    if (choice < 4) return transfer(device, other, size);
    if (choice < 6) return launch(buffers_.at(side), value);
    if (choice < 8) return rectangle(device, other, size);
    if (choice == 8) {
      CALL(cuMemcpyDtoDAsync, other, device, size, stream_);
    } else if (choice == 9) {
      one_in(2) ? CALL(cuMemsetD8Async, device, value, size, stream_)
                : CALL(cuMemsetD32Async, device, value, size / 4, stream_);
    } else if (choice == 10) {
      const auto look = +[](void* data) {
        auto& sighting = *static_cast<Sighting*>(data);
        sighting.digest = digest_of(sighting.data, sighting.size);
        ++*sighting.data;
      };
      sightings_.push_back({host_memory(true), size});
      CALL(cuLaunchHostFunc, stream_, mostly(look, {nullptr}), &sightings_.back());
    } else if (choice == 11) {
      CALL(cuEventRecordWithFlags, mostly(last_, {nullptr}), stream_, mostly(0, {77}));
      CALL(cuStreamWaitEvent, stream_, mostly(last_, {nullptr}), mostly(0, {77}));
    } else if (!held_) {
      transfer_in_legacy_stream(device, size);
    }
  }

  void transfer(CUdeviceptr device, CUdeviceptr other, size_t size) {
    char* host = any_host_memory();
    if (one_in(2)) {
      CALL(cuMemcpyHtoDAsync, device, host, size, stream_);
    } else if (CALL(cuMemcpyDtoHAsync, host, device, size, stream_) && one_in(2)) {
      CALL(cuMemcpyAsync, other, address_of(host), size, stream_);
    }
  }

  // A blocking stream is in order with the legacy one by itself.
  void transfer_in_legacy_stream(CUdeviceptr device, size_t size) {
    const bool ordered = stream_flags_ == CU_STREAM_DEFAULT;
    char* host = any_host_memory();
    if (!ordered) settle();
    if (one_in(2)) {
      one_in(3) ? CALL(cuMemsetD16, device, below(1000), size / 2) : CALL(cuMemcpyHtoD, device, host, size);
    } else if (CALL(cuMemcpyDtoH, host, device, size)) {
      note_digest(host, size);
    }
    if (!ordered) CALL(cuStreamSynchronize, CU_STREAM_LEGACY);
  }

  void rectangle(CUdeviceptr device, CUdeviceptr other, size_t size) {
    const size_t width = size / 8;
    const size_t pitch = mostly(width + 4, {0, width / 2, width});
    const size_t height = mostly(5, {0, 1});
    if (one_in(4)) return void(CALL(cuMemsetD2D8Async, device, pitch, below(256), width, height, stream_));
    CUDA_MEMCPY2D copy{};
    copy.WidthInBytes = width;
    copy.Height = height;
    copy.srcPitch = pitch;
    copy.dstPitch = width + 8;
    copy.srcY = below(2);
    copy.dstXInBytes = mostly(2, {9});
    copy.srcDevice = device;
    copy.dstDevice = other;
    copy.srcHost = copy.dstHost = host_memory(held_ || one_in(2));
    const size_t direction = below(3);
    copy.srcMemoryType = direction == 0 ? CU_MEMORYTYPE_HOST : mostly(CU_MEMORYTYPE_DEVICE, {CUmemorytype{}});
    copy.dstMemoryType = direction == 1 ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE;
    note("rectangle " +
         describe(width, height, pitch, copy.srcY, copy.dstXInBytes, copy.srcMemoryType, copy.dstMemoryType));
    CALL(cuMemcpy2DAsync, mostly(&copy, {nullptr}), stream_);
  }

  void launch(CUdeviceptr buffer, unsigned value) {
    const CUdeviceptr data = (one_in(4) ? address_of(pinned_) : buffer) + 4 * below(64);
    const int count = std::min<size_t>(valid_range().size / 4, 2048);
    const bool fills = one_in(3);
    auto parameters = fills ? parameters_of(data, value, count) : parameters_of(data, count, count);
    CALL(cuLaunchKernel, mostly(fills ? shared_.fill : shared_.increment, {nullptr}), mostly(count / 64 + 1, {0}),
         mostly(1, {1 << 16}), 1, mostly(64, {0, 2048}), 1, 1, mostly(0, {256, 1 << 20}), stream_,
         mostly(parameters.data(), {nullptr}), nullptr);
  }

  void manage() override {
    CUdeviceptr& buffer = buffers_.at(below(2));
    const size_t choice = below(9);
    if (choice == 6) return use_graph_briefly(buffer);
    if (choice == 7) return use_pool_briefly(buffer);
    if (choice == 8) return use_array_briefly(buffer);
    if (choice == 0) {
      const CUdeviceptr old = std::exchange(buffer, new_buffer());
      if (one_in(3)) CALL(cuMemFree, old + 256);
      CALL(cuMemFreeAsync, old, stream_);
    } else if (choice == 1) {
      CUdeviceptr made = 0;
      size_t size = 0;
      if (!CALL(cuMemAlloc, mostly(&made, {nullptr}), mostly(any_range().size, {size_t{1} << 50}))) return;
      CALL(cuMemGetAddressRange, nullptr, &size, made);
      note("answer " + describe(size));
      CALL(cuMemFree, made);
    } else if (choice == 2) {
      use_host_memory_briefly(buffer, any_range().size);
    } else if (choice == 3) {
      settle();
      CUstream made = nullptr;
      const auto flags = mostly<unsigned>(below(2), {77});
      if (!CALL(cuStreamCreate, mostly(&made, {nullptr}), flags)) return;
      CALL(cuStreamDestroy, std::exchange(stream_, made));
      stream_flags_ = flags;
    } else if (choice == 4) {
      CUevent made = nullptr;
      const auto flags =
          pick<unsigned>({0, CU_EVENT_BLOCKING_SYNC, CU_EVENT_DISABLE_TIMING, CU_EVENT_INTERPROCESS, 77});
      if (CALL(cuEventCreate, mostly(&made, {nullptr}), flags)) CALL(cuEventDestroy, std::exchange(last_, made));
    } else {
      float time = 0;
      CUfunction found = nullptr;
      CALL(cuEventSynchronize, last_);
      CALL(cuEventElapsedTime, mostly(&time, {nullptr}), last_, last_);
      CALL(cuModuleGetFunction, mostly(&found, {nullptr}), shared_.module, pick({"fill", "absent"}));
    }
  }

  void use_host_memory_briefly(CUdeviceptr buffer, size_t size) {
    void* memory = ordinary_.data();
    const bool registers = one_in(2);
    const unsigned flags = mostly(0, {CU_MEMHOSTALLOC_PORTABLE, 1 << 10});
    settle();
    if (registers ? CALL(cuMemHostRegister, memory, kHostCapacity, flags)
                  : CALL(cuMemHostAlloc, &memory, size, flags)) {
      CALL(cuMemcpyDtoHAsync, memory, buffer + 1, size, stream_);
      if (CUdeviceptr reached = 0; one_in(2) && size >= 256 && CALL(cuMemHostGetDevicePointer, &reached, memory, 0))
        noted("cuLaunchKernel", cuda::launch(shared_.increment, threads(64), stream_, reached, 64));
      CALL(cuMemcpyHtoDAsync, buffer, memory, size, stream_);
      settle();
      note_digest(static_cast<char*>(memory), size);
    }
    registers ? CALL(cuMemHostUnregister, memory) : CALL(cuMemFreeHost, memory);
  }

  // Not by capture, which another thread's synchronisation would spoil.
  void use_graph_briefly(CUdeviceptr buffer) {
    CUgraph graph = get(cuGraphCreate, 0);
    const CUDA_MEMSET_NODE_PARAMS fill{buffer + 4 * below(64), 0, unsigned(below(1000)), mostly(4U, {3}),
                                       1 + below(500),         1};
    const int count = below(64);
    auto arguments = parameters_of(buffer, count);
    const CUDA_KERNEL_NODE_PARAMS kernel{shared_.increment, 1, 1, 1, 64, 1, 1, 0, arguments.data(), nullptr, {}, {}};
    CUgraphNode first = nullptr, second = nullptr;
    const bool fills = CALL(cuGraphAddMemsetNode, &first, graph, nullptr, 0, &fill, shared_.context);
    CALL(cuGraphAddKernelNode, &second, graph, fills ? &first : nullptr, fills ? 1 : 0, &kernel);
    CUgraphExec executable = get(cuGraphInstantiateWithFlags, graph, 0);
    CALL(cuGraphDestroy, graph);
    for (size_t left = below(4); left > 0; --left) CALL(cuGraphLaunch, mostly(executable, {nullptr}), stream_);
    CALL(cuGraphExecDestroy, executable);
  }

  void use_pool_briefly(CUdeviceptr buffer) {
    CUmemPoolProps properties{};
    properties.allocType = CU_MEM_ALLOCATION_TYPE_PINNED;
    properties.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
    CUmemoryPool pool = get(cuMemPoolCreate, &properties);
    for (size_t left = 1 + below(3); left > 0; --left) {
      const auto [offset, size] = valid_range();
      CUdeviceptr made = 0;
      if (!CALL(cuMemAllocFromPoolAsync, &made, mostly(size, {size_t{1} << 50}), pool, stream_)) continue;
      CALL(cuMemcpyDtoDAsync, made, buffer, size, stream_);
      CALL(cuMemcpyDtoDAsync, buffer + offset, made, size, stream_);
      CALL(cuMemFreeAsync, made, stream_);
      if (one_in(2)) CALL(cuMemPoolTrimTo, pool, 0);
    }
    CALL(cuMemPoolDestroy, pool);
  }

  void use_array_briefly(CUdeviceptr buffer) {
    const CUDA_ARRAY_DESCRIPTOR description{1 + below(4000), 0, CU_AD_FORMAT_UNSIGNED_INT8, mostly(1U, {3})};
    CUarray array = nullptr;
    if (!CALL(cuArrayCreate, &array, &description)) return;
    CALL(cuMemcpyHtoAAsync, array, 0, host_memory(one_in(2)), description.Width, stream_);
    settle();
    CALL(cuMemcpyAtoD, buffer, array, mostly(0, {1}), description.Width);
    CALL(cuStreamSynchronize, CU_STREAM_LEGACY);
    CALL(cuArrayDestroy, array);
  }

  void settle() override {
    const size_t choice = below(4);
    if (choice < 2) CALL(cuEventRecord, last_, stream_);
    if (choice == 0) CALL(cuEventSynchronize, last_);
    if (choice == 1) poll("cuEventQuery", CUDA_ERROR_NOT_READY, [&] { return cuEventQuery(last_); });
    if (choice == 2) poll("cuStreamQuery", CUDA_ERROR_NOT_READY, [&] { return cuStreamQuery(stream_); });
    if (choice == 3) one_in(4) ? noted("cuCtxSynchronize", cuCtxSynchronize()) : CALL(cuStreamSynchronize, stream_);
    for (; !sightings_.empty(); sightings_.pop_front()) note("digest " + describe(sightings_.front().digest));
  }

  void close_gate() override {
    *gate_ = 0;
    CALL(cuStreamWaitValue32, stream_, address_of(gate_), 1, CU_STREAM_WAIT_VALUE_EQ);
  }
  void open_gate(Actor& owner) override { std::atomic_ref(*static_cast<CudaActor&>(owner).gate_) = 1; }
  void offer() override {
    offered_buffer_ = buffers_[0];
    CALL(cuEventRecord, offered_event_, stream_);
    CALL(cuEventQuery, offered_event_);
    CALL(cuStreamQuery, stream_);
  }
  void await_offer() override { CALL(cuEventSynchronize, offered_event_); }
  void take_offer(Actor& owner) override {
    const auto& giver = static_cast<CudaActor&>(owner);
    buffers_[0] = giver.offered_buffer_;
    CALL(cuStreamWaitEvent, stream_, giver.offered_event_, 0);
    CALL(cuMemcpyDtoHAsync, ordinary_.data(), buffers_[0], kCapacity, stream_);
  }
  void drop_gate() override {}

  void add_to_tally() override {
    const int count = below(kTallyItems);
    noted("cuLaunchKernel",
          cuda::launch(shared_.increment, threads(kTallyItems), shared_.stream, shared_.tally.address(), count));
  }
  void read_tally() override {
    CALL(cuMemcpyDtoHAsync, ordinary_.data(), shared_.tally.address(), kTallyItems * sizeof(int), shared_.stream);
    CALL(cuStreamSynchronize, shared_.stream);
  }

  SharedContext& shared_;
  CUstream stream_ = nullptr;
  unsigned stream_flags_ = place_ % 2;
  std::array<CUdeviceptr, 2> buffers_{};
  CUdeviceptr offered_buffer_ = 0;
  CUevent last_ = nullptr, offered_event_ = nullptr;
  unsigned* gate_ = nullptr;
  std::deque<Sighting> sightings_;
};

}  // namespace
}  // namespace calrun::test::property

int main(int argc, char** argv) {
  using namespace calrun::test::property;
  return run<SharedContext, CudaActor>(argc, argv);
}
