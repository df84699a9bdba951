// Random OpenCL calls, valid and not.

#include <atomic>
#include <utility>

#include "tests/opencl/support/compute.h"
#include "tests/stress/property/sequence.h"

#define CREATE(function, ...) create(#function, function, __VA_ARGS__)
#define ENQUEUE(function, ...) enqueue(#function, function, __VA_ARGS__)

namespace calrun::test::property {
namespace {

// PoCL compiles a kernel anew for each size of group.
constexpr size_t kGroup = 64;

struct SharedContext : Compute {
  SharedContext() { ok(clGetKernelInfo(add, CL_KERNEL_PROGRAM, sizeof(cl_program), &program, nullptr)); }

  cl_kernel add = make_kernel("add");
  cl_mem tally = make_buffer(std::vector<int>(kTallyItems));
  cl_program program = nullptr;
};

class OpenClActor : public Actor {
 public:
  OpenClActor(SharedContext& shared, unsigned seed, unsigned place) : Actor(seed, place), shared_(shared) {}

 private:
  template <class Handle, class... Parameters, class... Arguments>
  Handle create(const char* name, Handle (*function)(Parameters...), Arguments... arguments) {
    cl_int status = 1;
    Handle made = function(arguments..., &status);
    noted(name, status, describe(arguments...));
    return made;
  }

  template <class Function, class... Arguments>
  bool enqueue(const char* name, Function* function, Arguments... arguments) {
    using Waits = std::pair<cl_uint, const cl_event*>;
    cl_event event = nullptr;
    const Waits valid = one_in(3) ? Waits{1, &last_} : Waits{};
    // PoCL 3.1 does not check these calls' lists, and crashes on a bad one.
    spoiled_ |= std::string_view(name).ends_with("Kernel") || std::string_view(name).ends_with("CopyBufferRect");
    const auto [count, waits] = mostly(valid, {{1, nullptr}, {0, &last_}, {1, &event}});
    const bool queued = call(name, function, queue_, arguments..., count, waits, one_in(2) ? &event : nullptr);
    if (queued && event != nullptr) CALL(clReleaseEvent, std::exchange(last_, event));
    return queued;
  }

  void start() override {
    queue_ = CREATE(clCreateCommandQueue, shared_.context, shared_.device, place_ % 2 * CL_QUEUE_PROFILING_ENABLE);
    kernel_ = CREATE(clCreateKernel, shared_.program, "add");
    pinned_buffer_ = CREATE(clCreateBuffer, shared_.context, CL_MEM_ALLOC_HOST_PTR, kHostCapacity, nullptr);
    pinned_ = static_cast<char*>(CREATE(clEnqueueMapBuffer, queue_, pinned_buffer_, CL_TRUE, CL_MAP_READ | CL_MAP_WRITE,
                                        0, kHostCapacity, 0, nullptr, &last_));
    scribble(pinned_, kHostCapacity);
    for (cl_mem& buffer : buffers_) buffer = new_buffer();
  }

  void stop() override {
    CALL(clEnqueueUnmapMemObject, queue_, pinned_buffer_, pinned_, 0, nullptr, nullptr);
    CALL(clFinish, queue_);
    for (cl_mem buffer : {buffers_[0], buffers_[1], pinned_buffer_}) CALL(clReleaseMemObject, buffer);
    CALL(clReleaseEvent, last_);
    CALL(clReleaseKernel, kernel_);
    CALL(clReleaseCommandQueue, queue_);
  }

  cl_mem new_buffer() {
    const auto flags = pick<cl_mem_flags>({CL_MEM_READ_WRITE, CL_MEM_ALLOC_HOST_PTR}) | CL_MEM_COPY_HOST_PTR;
    return CREATE(clCreateBuffer, shared_.context, flags, kCapacity, pinned_);
  }
  cl_bool blocking() { return !held_ && one_in(3); }
  char* any_host_memory() { return mostly(host_memory(one_in(2)), {nullptr}); }

  void command() override {
    const size_t side = below(2);
    cl_mem buffer = buffers_.at(side);
    cl_mem other = buffers_.at(1 - side);
    const Range range = any_range();
    const size_t choice = below(12);
    if (choice < 5) return transfer(buffer, range);
    if (choice < 7) return launch(buffer, range);
    if (choice == 7) return rectangle(buffer, other, range);
    if (choice == 8) {
      ENQUEUE(clEnqueueCopyBuffer, buffer, mostly(other, {buffer, nullptr}), range.offset, valid_range().offset,
              range.size);
    } else if (choice == 9) {
      std::array<char, 256> pattern{};
      scribble(pattern.data(), pattern.size());
      const size_t unit = mostly(pick<size_t>({1, 4}), {0, 3, 128, 256});
      spoiled_ |= (range.offset | range.size) % 4 != 0;
      ENQUEUE(clEnqueueFillBuffer, buffer, pattern.data(), unit, range.offset, range.size);
    } else if (!held_) {
      choice == 10 ? map(buffer, range) : read_with_callback(buffer);
    }
  }

  void transfer(cl_mem buffer, Range range) {
    char* host = any_host_memory();
    const cl_bool blocks = blocking();
    if (one_in(2)) {
      ENQUEUE(clEnqueueWriteBuffer, buffer, blocks, range.offset, range.size, host);
    } else if (ENQUEUE(clEnqueueReadBuffer, buffer, blocks, range.offset, range.size, host)) {
      if (blocks) note_digest(host, range.size);
      if (one_in(2)) ENQUEUE(clEnqueueWriteBuffer, buffers_[0], blocking(), valid_range().offset, range.size, host);
    }
  }

  void rectangle(cl_mem buffer, cl_mem other, Range range) {
    const size_t width = range.size / 16;
    spoiled_ |= width == 0;
    const std::array<size_t, 3> origin{range.offset, below(2), 0}, host_origin{below(2), 0, below(2)};
    const std::array<size_t, 3> region{width, mostly<size_t>(3, {0, 1}), pick<size_t>({1, 2})};
    const size_t row = mostly(width + 1, {0, width / 2});
    const size_t slice = mostly(4 * row, {0, row, 4 * row + 1});
    note("rectangle " + describe(origin[1], host_origin[0], host_origin[2], region[0], region[1], region[2]));
    const size_t choice = below(3);
    if (choice == 0) {
      ENQUEUE(clEnqueueCopyBufferRect, buffer, other, origin.data(), host_origin.data(), region.data(), row, slice, 0,
              0);
    } else if (choice == 1) {
      ENQUEUE(clEnqueueReadBufferRect, buffer, blocking(), origin.data(), host_origin.data(), region.data(), row, slice,
              0, 0, any_host_memory());
    } else {
      ENQUEUE(clEnqueueWriteBufferRect, buffer, blocking(), origin.data(), host_origin.data(), region.data(), 0, 0, row,
              slice, any_host_memory());
    }
  }

  void launch(cl_mem buffer, Range range) {
    const uint64_t amount = below(1000);
    // Always set, because the last one may have been released or handed over.
    CALL(clSetKernelArg, kernel_, 0, sizeof(cl_mem), &buffer);
    if (one_in(8)) CALL(clSetKernelArg, kernel_, 0, pick<size_t>({0, 4, 16}), &buffers_);
    if (!one_in(4)) CALL(clSetKernelArg, kernel_, mostly(1, {2}), mostly(4, {0, 2, 8}), mostly(&amount, {nullptr}));
    const std::array<size_t, 4> items{std::min<size_t>(range.size / 256 + 1, 512) * kGroup, 1, 1, 1};
    const std::array<size_t, 4> group{mostly(kGroup, {4099, 1 << 20}), 1, 1, 1};
    note("launch " + describe(items[0], group[0]));
    ENQUEUE(clEnqueueNDRangeKernel, kernel_, mostly(1, {0, 4}), nullptr, items.data(), group.data());
  }

  void map(cl_mem buffer, Range range) {
    const auto flags = pick<cl_map_flags>({CL_MAP_READ, CL_MAP_WRITE, CL_MAP_WRITE_INVALIDATE_REGION});
    const cl_bool blocks = blocking();
    auto* mapped = static_cast<char*>(
        CREATE(clEnqueueMapBuffer, queue_, buffer, blocks, flags, range.offset, range.size, 0, nullptr, nullptr));
    if (mapped == nullptr) return;
    if (!blocks) settle();
    if (flags != CL_MAP_WRITE_INVALIDATE_REGION) note_digest(mapped, range.size);
    if (flags != CL_MAP_READ) scribble(mapped, range.size);
    if (one_in(5)) CALL(clEnqueueUnmapMemObject, queue_, buffer, ordinary_.data(), 0, nullptr, nullptr);
    CALL(clEnqueueUnmapMemObject, queue_, buffer, mapped, 0, nullptr, nullptr);
  }

  // The data must be in place when the callback runs.
  void read_with_callback(cl_mem buffer) {
    struct Sighting {
      char* data;
      size_t size;
      size_t digest = 0;
      std::atomic<int> status = CL_QUEUED;
    } seen{host_memory(one_in(2)), valid_range().size};
    const auto look = +[](cl_event, cl_int status, void* data) {
      auto& sighting = *static_cast<Sighting*>(data);
      sighting.digest = digest_of(sighting.data, sighting.size);
      sighting.status = status;
    };
    cl_event read = nullptr;
    CALL(clEnqueueReadBuffer, queue_, buffer, CL_FALSE, 0, seen.size, seen.data, 0, nullptr, &read);
    if (CALL(clSetEventCallback, read, mostly(CL_COMPLETE, {CL_QUEUED, 77}), mostly(look, {nullptr}), &seen)) {
      CALL(clFlush, queue_);
      poll("callback", CL_QUEUED, [&] { return seen.status.load(); });
      note("digest " + describe(seen.digest));
    }
    CALL(clReleaseEvent, read);
  }

  void manage() override {
    cl_mem& buffer = buffers_.at(below(2));
    const size_t choice = below(11);
    if (choice == 8) return use_own_memory_briefly(buffer);
    if (choice == 9) return use_image_briefly(buffer);
    if (choice == 10) return write_behind_a_failure(buffer);
    // These read host memory at the call.
    if (choice >= 3 && choice <= 5) settle();
    const auto flags = mostly(pick<cl_mem_flags>({0, CL_MEM_READ_ONLY, CL_MEM_HOST_READ_ONLY, CL_MEM_HOST_WRITE_ONLY}),
                              {CL_MEM_HOST_NO_ACCESS, CL_MEM_READ_ONLY | CL_MEM_WRITE_ONLY, CL_MEM_USE_HOST_PTR});
    const bool restricted = flags > CL_MEM_READ_ONLY;
    const Range range = any_range();
    size_t answer = 0;
    if (choice < 3) {
      const cl_buffer_region region{mostly(range.offset / 128 * 128, {range.offset}), range.size};
      use_briefly(CREATE(clCreateSubBuffer, buffer, flags, mostly(CL_BUFFER_CREATE_TYPE_REGION, {0}), &region), range,
                  restricted);
    } else if (choice < 5) {
      use_briefly(CREATE(clCreateBuffer, shared_.context, flags | CL_MEM_COPY_HOST_PTR, range.size, any_host_memory()),
                  range, restricted);
    } else if (choice == 5) {
      CALL(clReleaseMemObject, std::exchange(buffer, new_buffer()));
    } else if (choice == 6) {
      CALL(clRetainMemObject, buffer);
      CALL(clGetMemObjectInfo, buffer, pick({CL_MEM_SIZE, CL_MEM_FLAGS, 0}), pick({8, 8, 2}), &answer, nullptr);
      note("answer " + describe(answer));
      CALL(clReleaseMemObject, buffer);
      if (cl_kernel made = CREATE(clCreateKernel, shared_.program, pick({"add", "absent"}))) {
        CALL(clReleaseKernel, std::exchange(kernel_, made));
      }
    } else {
      CALL(clWaitForEvents, mostly(1, {0}), mostly(&last_, {nullptr}));
      CALL(clGetEventInfo, last_, CL_EVENT_COMMAND_TYPE, pick({4, 4, 1}), &answer, nullptr);
      note("answer " + describe(answer));
      CALL(clSetUserEventStatus, last_, CL_COMPLETE);
    }
  }

  // It is released while its commands may still run.
  void use_briefly(cl_mem buffer, Range range, bool restricted) {
    if (buffer == nullptr) return;
    for (int i = 0; i < 3; ++i) {
      spoiled_ = restricted;
      transfer(buffer, {mostly(0U, {1}), range.size});
    }
    CALL(clReleaseMemObject, buffer);
  }

  // PoCL uses it in place, so no map is needed.
  void use_own_memory_briefly(cl_mem other) {
    const size_t size = std::max<size_t>(valid_range().size, 4 * kGroup);
    std::vector<char> own(size + 256);
    char* start = &own[128 - reinterpret_cast<uintptr_t>(own.data()) % 128];
    cl_mem buffer = CREATE(clCreateBuffer, shared_.context, CL_MEM_USE_HOST_PTR, size, start);
    for (int round = 0; round < 3; ++round) {
      scribble(start + round, size / 2);
      const size_t choice = below(4);
      if (choice == 0) launch(buffer, {0, size - 4 * kGroup});
      if (choice == 1) ENQUEUE(clEnqueueCopyBuffer, buffer, other, 0, 0, size);
      if (choice == 2) ENQUEUE(clEnqueueCopyBuffer, other, buffer, 1, 0, size);
      if (choice == 3) map(buffer, {1, size - 1});
      settle();
      note_digest(start, size);
    }
    CALL(clReleaseMemObject, buffer);
  }

  void use_image_briefly(cl_mem buffer) {
    const cl_image_format format{CL_RGBA, CL_UNSIGNED_INT8};
    const cl_image_desc description{CL_MEM_OBJECT_IMAGE2D, 1 + below(700), 2 + below(900), 0, 0, 0, 0, 0, 0, {}};
    cl_mem image = CREATE(clCreateImage, shared_.context, 0, &format, &description, nullptr);
    const std::array<size_t, 3> corner{}, whole{description.image_width, description.image_height, 1};
    CALL(clEnqueueCopyBufferToImage, queue_, buffer, image, 0, corner.data(), whole.data(), 0, nullptr, nullptr);
    const std::array<size_t, 3> origin{0, mostly<size_t>(1, {2}), 0}, region{whole[0], whole[1] - 1, 1};
    const auto pitch = pick<size_t>({0, 4 * whole[0] + 64});
    ENQUEUE(clEnqueueWriteImage, image, blocking(), origin.data(), region.data(), pitch, 0, host_memory(one_in(2)));
    ENQUEUE(clEnqueueReadImage, image, blocking(), corner.data(), whole.data(), pitch, 0, host_memory(one_in(2)));
    CALL(clReleaseMemObject, image);
  }

  // The buffer must stay as it is. The queue and events outlast the run, as PoCL goes on using them.
  void write_behind_a_failure(cl_mem buffer) {
    settle();
    cl_command_queue queue = CREATE(clCreateCommandQueue, shared_.context, shared_.device, 0);
    cl_event gate = CREATE(clCreateUserEvent, shared_.context);
    cl_event write = nullptr;
    CALL(clEnqueueWriteBuffer, queue, buffer, CL_FALSE, 0, valid_range().size, host_memory(one_in(2)), 1, &gate,
         &write);
    CALL(clSetUserEventStatus, gate, -7);
    CALL(clWaitForEvents, 1, &write);
  }

  static cl_int status_of(cl_event event) {
    cl_int status = CL_QUEUED;
    ok(clGetEventInfo(event, CL_EVENT_COMMAND_EXECUTION_STATUS, sizeof status, &status, nullptr));
    return std::min(status, CL_RUNNING);
  }

  void settle() override {
    if (one_in(2)) return void(CALL(clFinish, queue_));
    CALL(clReleaseEvent, last_);
    CALL(clEnqueueMarkerWithWaitList, queue_, 0, nullptr, &last_);
    CALL(clFlush, queue_);
    if (one_in(2)) return void(CALL(clWaitForEvents, 1, &last_));
    poll("status", CL_RUNNING, [&] { return status_of(last_); });
  }

  void close_gate() override {
    gate_ = CREATE(clCreateUserEvent, shared_.context);
    CALL(clEnqueueBarrierWithWaitList, queue_, 1, &gate_, nullptr);
  }
  void open_gate(Actor& owner) override {
    cl_event gate = static_cast<OpenClActor&>(owner).gate_;
    if (one_in(4)) CALL(clSetUserEventStatus, gate, CL_RUNNING);
    for (size_t left = 1 + below(2); left > 0; --left) CALL(clSetUserEventStatus, gate, CL_COMPLETE);
  }
  void offer() override {
    offered_buffer_ = buffers_[0];
    CALL(clEnqueueMarkerWithWaitList, queue_, 0, nullptr, &offered_event_);
    CALL(clFlush, queue_);
    note("status " + describe(status_of(offered_event_)));
  }
  void await_offer() override { CALL(clWaitForEvents, 1, &offered_event_); }
  void take_offer(Actor& owner) override {
    const auto& giver = static_cast<OpenClActor&>(owner);
    buffers_[0] = giver.offered_buffer_;
    CALL(clEnqueueReadBuffer, queue_, buffers_[0], blocking(), 0, kCapacity, ordinary_.data(), 1, &giver.offered_event_,
         nullptr);
  }
  void drop_gate() override {
    for (cl_event event : {gate_, offered_event_}) CALL(clReleaseEvent, event);
  }

  void add_to_tally() override {
    shared_.set_arguments(shared_.add, shared_.tally, static_cast<int>(below(1000)));
    CALL(clEnqueueNDRangeKernel, shared_.queue, shared_.add, 1, nullptr, &kTallyItems, &kGroup, 0, nullptr, nullptr);
  }
  void read_tally() override {
    CALL(clEnqueueReadBuffer, shared_.queue, shared_.tally, CL_TRUE, 0, kTallyItems * sizeof(int), ordinary_.data(), 0,
         nullptr, nullptr);
  }

  SharedContext& shared_;
  cl_command_queue queue_ = nullptr;
  cl_kernel kernel_ = nullptr;
  std::array<cl_mem, 2> buffers_{};
  cl_mem pinned_buffer_ = nullptr, offered_buffer_ = nullptr;
  cl_event last_ = nullptr, gate_ = nullptr, offered_event_ = nullptr;
};

}  // namespace
}  // namespace calrun::test::property

int main(int argc, char** argv) {
  using namespace calrun::test::property;
  return run<SharedContext, OpenClActor>(argc, argv);
}
