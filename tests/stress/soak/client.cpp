// The soak test's OpenCL program. Its pinned memory is a mapped buffer, and its memory in place is SVM.

#include "tests/opencl/support/compute.h"
#include "tests/stress/soak/rounds.h"

namespace calrun::test {
namespace {

using soak::Memory;

// What a call returns beside the status in its last parameter.
template <class Call, class... Arguments>
auto made_by(Call* call, const Arguments&... arguments) {
  cl_int status = CL_SUCCESS;
  const auto made = call(arguments..., &status);
  ok(status);
  return made;
}

class OpenClJob {
 public:
  struct Device : Compute {
    cl_kernel add = make_kernel("add");
  };

  OpenClJob(Device& device, const soak::Plan& plan) : device_(device), plan_(plan) {
    if (plan.own_queue) queue_ = made_by(clCreateCommandQueue, device.context, device.device, 0);
    if (plan.memory == Memory::kInPlace) {
      pinned = static_cast<int*>(clSVMAlloc(device.context, CL_MEM_SVM_FINE_GRAIN_BUFFER, plan.bytes(), 0));
      if (pinned == nullptr) throw std::runtime_error("clSVMAlloc failed");
      return;
    }
    buffer_ = made_by(clCreateBuffer, device.context, CL_MEM_READ_WRITE, plan.bytes(), nullptr);
    if (plan.memory == Memory::kPinned) {
      mapped_ = made_by(clCreateBuffer, device.context, CL_MEM_ALLOC_HOST_PTR, plan.bytes(), nullptr);
      pinned = static_cast<int*>(made_by(clEnqueueMapBuffer, queue_, mapped_, CL_TRUE, CL_MAP_READ | CL_MAP_WRITE, 0,
                                         plan.bytes(), 0, nullptr, nullptr));
    }
  }

  void hold() {
    gate_ = events_.emplace_back(made_by(clCreateUserEvent, device_.context));
    ok(clEnqueueBarrierWithWaitList(queue_, 1, &gate_, nullptr));
  }
  void let_go() { ok(clSetUserEventStatus(gate_, CL_COMPLETE)); }
  void write(const int* from) {
    ok(clEnqueueWriteBuffer(queue_, buffer_, plan_.blocking, 0, plan_.bytes(), from, 0, nullptr, nullptr));
  }
  void increment() {
    device_.set_arguments(device_.add, buffer_, 1);
    if (plan_.memory == Memory::kInPlace) ok(clSetKernelArgSVMPointer(device_.add, 0, pinned));
    ok(clEnqueueNDRangeKernel(queue_, device_.add, 1, nullptr, &plan_.touched, &soak::kGroup, 0, nullptr,
                              &events_.emplace_back()));
  }
  void read(int* to) {
    ok(clEnqueueReadBuffer(queue_, buffer_, plan_.blocking, 0, plan_.bytes(), to, 0, nullptr, &events_.emplace_back()));
  }
  template <class Listener>
  void call_back(Listener& listener) {
    const auto notify = [](cl_event, cl_int status, void* data) {
      ok(status);
      static_cast<Listener*>(data)->notify();
    };
    ok(clSetEventCallback(events_.back(), CL_COMPLETE, notify, &listener));
  }
  void wait() { ok(plan_.waits_for_event ? clWaitForEvents(1, &events_.back()) : clFinish(queue_)); }

  void release() {
    for (cl_event event : events_) ok(clReleaseEvent(event));
    if (plan_.memory == Memory::kPinned) {
      ok(clEnqueueUnmapMemObject(queue_, mapped_, pinned, 0, nullptr, nullptr));
      ok(clReleaseMemObject(mapped_));
    }
    if (plan_.memory == Memory::kInPlace) {
      clSVMFree(device_.context, pinned);
    } else {
      ok(clReleaseMemObject(buffer_));
    }
    if (plan_.own_queue) ok(clReleaseCommandQueue(queue_));
  }

  int* pinned = nullptr;

 private:
  Device& device_;
  const soak::Plan& plan_;
  cl_command_queue queue_ = device_.queue;
  cl_mem buffer_ = nullptr;
  cl_mem mapped_ = nullptr;
  cl_event gate_ = nullptr;
  std::vector<cl_event> events_;
};

}  // namespace
}  // namespace calrun::test

int main(int count, char** arguments) { return calrun::soak::run_client<calrun::test::OpenClJob>(count, arguments); }
