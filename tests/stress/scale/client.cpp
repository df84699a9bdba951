// The scale benchmark's OpenCL program. Its events are those of markers.

#include "tests/opencl/support/compute.h"
#include "tests/stress/scale/objects.h"

namespace calrun::test {
namespace {

class OpenClObjects : Compute {
 public:
  OpenClObjects() { set_arguments(add_, Compute::make_buffer(bench::rising(bench::kItems)), 1); }

  void launch() { ok(Compute::launch(add_, bench::kItems)); }
  void finish() { ok(clFinish(queue)); }

  cl_mem make_buffer() {
    cl_int status = CL_SUCCESS;
    cl_mem made = clCreateBuffer(context, CL_MEM_READ_WRITE, scale::kBufferSize, nullptr, &status);
    ok(status);
    return made;
  }
  cl_event make_event() {
    cl_event made = nullptr;
    ok(clEnqueueMarkerWithWaitList(queue, 0, nullptr, &made));
    return made;
  }
  void release(cl_mem buffer) { ok(clReleaseMemObject(buffer)); }
  void release(cl_event event) { ok(clReleaseEvent(event)); }

 private:
  cl_kernel add_ = make_kernel("add");
};

}  // namespace
}  // namespace calrun::test

int main(int /*count*/, char** arguments) { return calrun::scale::run_client<calrun::test::OpenClObjects>(*arguments); }
