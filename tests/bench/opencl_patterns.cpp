// Everyday work in OpenCL.

#include <array>
#include <atomic>
#include <thread>

#include "tests/bench/patterns.h"
#include "tests/opencl/support/compute.h"

namespace calrun::test {
namespace {

using bench::Size;
constexpr size_t kItems = 64;
constexpr Size kSmall{"4 KiB", size_t{4} << 10};
constexpr Size kMedium{"256 KiB", size_t{256} << 10};
constexpr Size kLarge{"4 MiB", size_t{4} << 20};
constexpr Size kHuge{"16 MiB", size_t{16} << 20};

class OpenClPatterns : public bench::Patterns, Compute {
 public:
  explicit OpenClPatterns(const char* chosen) : Patterns(chosen) { set_arguments(add_, buffer_, 1); }

  void run() {
    objects();
    queries();
    launches();
    events();
    transfers();
    maps();
    images();
    svm();
    concurrency();
  }

 private:
  void finish() { ok(clFinish(queue)); }
  void time_queued(const std::function<void(int)>& operation) {
    time(operation, kBatch, [&] { finish(); });
  }
  void use(cl_mem buffer, size_t items = kItems) {
    ok(clSetKernelArg(add_, 0, sizeof(cl_mem), &buffer));
    ok(launch(add_, items));
  }
  cl_mem create(size_t size, cl_mem_flags flags = CL_MEM_READ_WRITE, void* host = nullptr) const {
    cl_int status = CL_SUCCESS;
    cl_mem made = clCreateBuffer(context, flags, size, host, &status);
    ok(status);
    return made;
  }
  template <class Value, class Function, class... Arguments>
  static Value ask(Function function, Arguments... arguments) {
    Value value{};
    ok(function(arguments..., sizeof(Value), &value, nullptr));
    return value;
  }

  void objects() {
    if (is("Make and release a small buffer")) time_queued([&](int) { ok(clReleaseMemObject(create(1024))); });
    if (is("Make and release a sub-buffer")) {
      time_queued([&](int i) {
        const cl_buffer_region region{i % 64 * size_t{1024}, 1024};
        ok(clReleaseMemObject(clCreateSubBuffer(buffer_, 0, CL_BUFFER_CREATE_TYPE_REGION, &region, nullptr)));
      });
    }
    if (is("Make and release a queue"))
      time_queued([&](int) { ok(clReleaseCommandQueue(clCreateCommandQueue(context, device, 0, nullptr))); });
    if (is("Make and release a sampler")) {
      time_queued([&](int) {
        ok(clReleaseSampler(clCreateSampler(context, CL_FALSE, CL_ADDRESS_CLAMP, CL_FILTER_NEAREST, nullptr)));
      });
    }
    if (is("A new kernel object for each launch")) {
      auto* program = ask<cl_program>(clGetKernelInfo, add_, CL_KERNEL_PROGRAM);
      time_queued([&](int i) {
        cl_kernel kernel = clCreateKernel(program, "add", nullptr);
        set_arguments(kernel, buffer_, i);
        ok(launch(kernel, kItems));
        ok(clReleaseKernel(kernel));
      });
    }
    for (const Size size : {kSmall, kLarge}) {
      if (!is(std::string("A temporary buffer of about ") + size.name + " for each launch")) continue;
      time_queued([&](int i) {
        cl_mem temporary = create(size.bytes + i % 50 * size_t{16});
        use(temporary);
        ok(clReleaseMemObject(temporary));
      });
    }
    for (const auto& [way, flags] : {std::pair("from", CL_MEM_COPY_HOST_PTR), std::pair("on", CL_MEM_USE_HOST_PTR)}) {
      for (const Size size : {kSmall, kLarge}) {
        if (!is(std::string("Make a buffer ") + way + " " + size.name + " of host data, and use it")) continue;
        time([&, flags = flags](int) {
          cl_mem made = create(size.bytes, flags, host_.data());
          use(made, size.bytes / sizeof(int));
          finish();
          ok(clReleaseMemObject(made));
        });
      }
    }
    if (is("Build a program again")) {
      time([&](int) {
        const char* source = kKernels;
        cl_program program = clCreateProgramWithSource(context, 1, &source, nullptr, nullptr);
        ok(clBuildProgram(program, 0, nullptr, nullptr, nullptr, nullptr));
        ok(clReleaseProgram(program));
      });
    }
  }

  void queries() {
    using Text = std::array<char, 8192>;
    if (is("Ask for a device's limit"))
      time_queued([&](int) { ask<size_t>(clGetDeviceInfo, device, CL_DEVICE_MAX_WORK_GROUP_SIZE); });
    if (is("Ask for a device's extensions"))
      time_queued([&](int) { ask<Text>(clGetDeviceInfo, device, CL_DEVICE_EXTENSIONS); });
    if (is("Ask for a kernel's group size"))
      time_queued([&](int) { ask<size_t>(clGetKernelWorkGroupInfo, add_, device, CL_KERNEL_WORK_GROUP_SIZE); });
    if (is("Ask for a buffer's flags and type")) {
      time_queued([&](int) {
        ask<cl_mem_flags>(clGetMemObjectInfo, buffer_, CL_MEM_FLAGS);
        ask<cl_mem_object_type>(clGetMemObjectInfo, buffer_, CL_MEM_TYPE);
      });
    }
    if (is("Ask for a queue's properties"))
      time_queued([&](int) { ask<cl_bitfield>(clGetCommandQueueInfo, queue, CL_QUEUE_PROPERTIES); });
    if (is("List the devices")) {
      time_queued([&](int) { ok(clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 1, &device, nullptr)); });
    }
  }

  void launches() {
    if (is("Launches whose range is new each time")) {
      time_queued([&](int i) {
        const size_t group = 16;
        const size_t offset = 1 + i % 60000;
        const size_t items = group * (1 + i % 7);
        ok(clEnqueueNDRangeKernel(queue, add_, 1, &offset, &items, &group, 0, nullptr, nullptr));
      });
    }
    if (is("Launches on buffers of many sizes")) {
      std::vector<cl_mem> buffers(6000);
      for (size_t i = 0; i < buffers.size(); ++i) buffers[i] = make_buffer(256 + 4 * i);
      time_queued([&](int i) { use(buffers[i % buffers.size()]); });
    }
    if (is("Launches, each with a flush")) {
      time_queued([&](int) {
        use(buffer_);
        ok(clFlush(queue));
      });
    }
    if (is("A launch of a million items, and its wait")) {
      cl_mem large = make_buffer(kLarge.bytes);
      time([&](int) {
        use(large, kLarge.bytes / sizeof(int));
        finish();
      });
    }
    if (is("Fills with a new value each")) {
      time_queued([&](int i) { ok(clEnqueueFillBuffer(queue, buffer_, &i, sizeof i, 0, 256, 0, nullptr, nullptr)); });
    }
    if (is("Copies between buffers, at new offsets")) {
      cl_mem other = make_buffer(kMedium.bytes);
      time_queued([&](int i) {
        ok(clEnqueueCopyBuffer(queue, buffer_, other, i % 60000 * size_t{4}, 0, 256, 0, nullptr, nullptr));
      });
    }
  }

  void events() {
    cl_event event = nullptr;
    if (is("Launches that each wait for the last one's event")) {
      ok(launch(add_, kItems, &event));
      time_queued([&](int) {
        cl_event last = event;
        ok(launch(add_, kItems, &event, last));
        ok(clReleaseEvent(last));
      });
    }
    if (is("A launch, and a wait for its event")) {
      time([&](int) {
        ok(launch(add_, kItems, &event));
        ok(clWaitForEvents(1, &event));
        ok(clReleaseEvent(event));
      });
    }
    if (is("A launch, and polls of its event")) {
      time([&](int) {
        ok(launch(add_, kItems, &event));
        ok(clFlush(queue));
        while (ask<cl_int>(clGetEventInfo, event, CL_EVENT_COMMAND_EXECUTION_STATUS) > CL_COMPLETE)
          std::this_thread::yield();
        ok(clReleaseEvent(event));
      });
    }
    if (is("Launches with profiling, then their times")) {
      queue = make_queue(CL_QUEUE_PROFILING_ENABLE);
      std::array<cl_event, kBatch> all{};
      time([&](int i) { ok(launch(add_, kItems, &all.at(i % kBatch))); }, kBatch,
           [&] {
             finish();
             for (cl_event each : all) {
               ask<cl_ulong>(clGetEventProfilingInfo, each, CL_PROFILING_COMMAND_START);
               ask<cl_ulong>(clGetEventProfilingInfo, each, CL_PROFILING_COMMAND_END);
               ok(clReleaseEvent(each));
             }
           });
    }
    if (is("Launches with a callback each")) {
      std::atomic<int> pending{0};
      const auto count_down = [](cl_event, cl_int, void* count) { --*static_cast<std::atomic<int>*>(count); };
      time(
          [&](int) {
            ++pending;
            ok(launch(add_, kItems, &event));
            ok(clSetEventCallback(event, CL_COMPLETE, count_down, &pending));
            ok(clReleaseEvent(event));
          },
          kBatch,
          [&] {
            for (finish(); pending != 0;) std::this_thread::yield();
          });
    }
    if (is("Launches behind a user event each")) {
      time_queued([&](int) {
        cl_event gate = clCreateUserEvent(context, nullptr);
        ok(launch(add_, kItems, nullptr, gate));
        ok(clSetUserEventStatus(gate, CL_COMPLETE));
        ok(clReleaseEvent(gate));
      });
    }
  }

  void transfers() {
    for (const Size size : {kSmall, kMedium, kLarge}) {
      if (!is(std::string("Write ") + size.name + ", launch, and read it back")) continue;
      cl_mem buffer = make_buffer(size.bytes);
      time([&](int) {
        ok(clEnqueueWriteBuffer(queue, buffer, CL_FALSE, 0, size.bytes, host_.data(), 0, nullptr, nullptr));
        use(buffer, size.bytes / sizeof(int));
        ok(clEnqueueReadBuffer(queue, buffer, CL_TRUE, 0, size.bytes, host_.data(), 0, nullptr, nullptr));
      });
    }
    if (is("Small writes that do not block")) {
      time_queued([&](int i) {
        ok(clEnqueueWriteBuffer(queue, buffer_, CL_FALSE, i % 999 * size_t{64}, 64, host_.data(), 0, nullptr, nullptr));
      });
    }
    if (is("Small reads that do not block")) {
      time_queued([&](int i) {
        ok(clEnqueueReadBuffer(queue, buffer_, CL_FALSE, 0, 64, &host_[i % kBatch * size_t{64}], 0, nullptr, nullptr));
      });
    }
    for (const size_t side : {32, 1024}) {
      if (!is("Write and read a rectangle of " + std::to_string(side) + " rows, at a new place")) continue;
      cl_mem buffer = make_buffer(kHuge.bytes);
      const std::array<size_t, 3> corner{};
      const std::array<size_t, 3> region = {side, side, 1};
      time([&](int i) {
        const std::array<size_t, 3> place = {i % size_t{997}, i % size_t{991}, 0};
        const auto move = [&](auto function, cl_bool blocks) {
          ok(function(queue, buffer, blocks, place.data(), corner.data(), region.data(), 4096, 0, 2048, 0, host_.data(),
                      0, nullptr, nullptr));
        };
        move(clEnqueueWriteBufferRect, CL_FALSE);
        move(clEnqueueReadBufferRect, CL_TRUE);
      });
    }
  }

  void maps() {
    for (const auto& [kind, flags] : {std::pair("plain", CL_MEM_READ_WRITE), std::pair("pinned", CL_MEM_ALLOC_HOST_PTR),
                                      std::pair("host-pointer", CL_MEM_USE_HOST_PTR)}) {
      for (const Size size : {kSmall, kHuge}) {
        if (!is(std::string("Map, touch and unmap ") + size.name + " of a " + kind + " buffer")) continue;
        cl_mem buffer = make_buffer(size.bytes, flags, flags == CL_MEM_USE_HOST_PTR ? host_.data() : nullptr);
        time([&](int) {
          cl_int status = CL_SUCCESS;
          auto* mapped = static_cast<char*>(clEnqueueMapBuffer(queue, buffer, CL_TRUE, CL_MAP_READ | CL_MAP_WRITE, 0,
                                                               size.bytes, 0, nullptr, nullptr, &status));
          ok(status);
          for (size_t at = 0; at < size.bytes; at += 1024) ++mapped[at];
          ok(clEnqueueUnmapMemObject(queue, buffer, mapped, 0, nullptr, nullptr));
          use(buffer);
          finish();
        });
      }
    }
  }

  void images() {
    for (const auto& [width, height] : {std::pair<size_t, size_t>(64, 64), std::pair<size_t, size_t>(1920, 1080)}) {
      if (!is("Write and read an image of " + std::to_string(width) + " by " + std::to_string(height))) continue;
      const cl_image_format format{CL_RGBA, CL_UNORM_INT8};
      cl_mem image = keep(clCreateImage2D(context, 0, &format, width, height, 0, nullptr, nullptr), clReleaseMemObject);
      const std::array<size_t, 3> corner{};
      const std::array<size_t, 3> region = {width, height, 1};
      time([&](int) {
        ok(clEnqueueWriteImage(queue, image, CL_FALSE, corner.data(), region.data(), 0, 0, host_.data(), 0, nullptr,
                               nullptr));
        ok(clEnqueueReadImage(queue, image, CL_TRUE, corner.data(), region.data(), 0, 0, host_.data(), 0, nullptr,
                              nullptr));
      });
    }
  }

  void svm() {
    constexpr cl_svm_mem_flags kFine = CL_MEM_READ_WRITE | CL_MEM_SVM_FINE_GRAIN_BUFFER;
    cl_bitfield offered = 0;
    clGetDeviceInfo(device, CL_DEVICE_SVM_CAPABILITIES, sizeof offered, &offered, nullptr);
    if ((offered & CL_DEVICE_SVM_FINE_GRAIN_BUFFER) == 0) return;
    if (is("Allocate and free small SVM"))
      time_queued([&](int) { clSVMFree(context, clSVMAlloc(context, kFine, 1024, 0)); });
    if (is("Host and kernel take turns at SVM")) {
      auto* data = static_cast<int*>(clSVMAlloc(context, kFine, kSmall.bytes, 0));
      ok(clSetKernelArgSVMPointer(add_, 0, data));
      time([&](int i) {
        data[0] = i;
        ok(launch(add_, kItems));
        finish();
      });
    }
  }

  void concurrency() {
    if (is("Launches that alternate between four queues")) {
      const std::array queues = {make_queue(), make_queue(), make_queue(), make_queue()};
      const std::array buffers = {make_buffer(256), make_buffer(256), make_buffer(256), make_buffer(256)};
      time(
          [&](int i) {
            queue = queues.at(i % 4);
            use(buffers.at(i % 4));
          },
          kBatch,
          [&] {
            for (cl_command_queue each : queues) ok(clFinish(each));
          });
    }
    if (is("Four threads that each launch and wait 100 times")) {
      std::array<std::pair<cl_command_queue, cl_kernel>, 4> lanes{};
      for (auto& [own, kernel] : lanes) {
        own = make_queue();
        set_arguments(kernel = make_kernel("add"), make_buffer(256), 1);
      }
      time([&](int) {
        std::vector<std::jthread> threads;
        threads.reserve(lanes.size());
        for (const auto& lane : lanes) {
          threads.emplace_back([&lane] {
            for (int i = 0; i < kBatch; ++i) {
              ok(clEnqueueNDRangeKernel(lane.first, lane.second, 1, nullptr, &kItems, nullptr, 0, nullptr, nullptr));
              ok(clFinish(lane.first));
            }
          });
        }
      });
    }
  }

  std::vector<char> host_ = std::vector<char>(kHuge.bytes, 1);
  cl_mem buffer_ = make_buffer(kMedium.bytes);
  cl_kernel add_ = make_kernel("add");
};

}  // namespace
}  // namespace calrun::test

int main(int count, char** arguments) {
  return calrun::bench::run_patterns<calrun::test::OpenClPatterns>(count, arguments);
}
