// The benchmark's OpenCL program.

#include "tests/bench/workload.h"
#include "tests/opencl/support/compute.h"

namespace calrun::test {
namespace {

class OpenClDevice : Compute {
 public:
  OpenClDevice() { set_arguments(add_, buffer_, 1); }

  int add() {
    const int amount = 1 + launches_++ % 2;
    ok(clSetKernelArg(add_, 1, sizeof amount, &amount));
    ok(launch(add_, bench::kItems));
    return amount;
  }
  void finish() { ok(clFinish(queue)); }
  std::vector<int> read_items(size_t count) const { return read(buffer_, count); }
  void read_first() {
    int value = 0;
    ok(clEnqueueReadBuffer(queue, buffer_, CL_TRUE, 0, sizeof value, &value, 0, nullptr, nullptr));
  }

  void launch_long() {
    if (unordered_ == nullptr) {
      unordered_ = make_queue(CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE);
      spin_ = make_kernel("spin");
      set_arguments(spin_, make_buffer(sizeof(int)), 300000);
    }
    const size_t one = 1;
    ok(clEnqueueNDRangeKernel(unordered_, spin_, 1, nullptr, &one, nullptr, 0, nullptr, nullptr));
  }
  void finish_long() { ok(clFinish(unordered_)); }

  cl_mem make_large() { return make_buffer(bench::kLargeSize); }
  void write_large(cl_mem large, const int* from) {
    ok(clEnqueueWriteBuffer(queue, large, CL_TRUE, 0, bench::kLargeSize, from, 0, nullptr, nullptr));
  }
  void read_large(cl_mem large, int* to) {
    ok(clEnqueueReadBuffer(queue, large, CL_TRUE, 0, bench::kLargeSize, to, 0, nullptr, nullptr));
  }

 private:
  cl_mem buffer_ = make_buffer(bench::rising(bench::kItems));
  cl_kernel add_ = make_kernel("add");
  int launches_ = 0;
  cl_command_queue unordered_ = nullptr;
  cl_kernel spin_ = nullptr;
};

}  // namespace
}  // namespace calrun::test

int main(int count, char** arguments) {
  return calrun::bench::run_client<calrun::test::OpenClDevice>(count, arguments);
}
