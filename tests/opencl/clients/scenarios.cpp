// Clients that do one awkward thing each, for the integration tests: scenario NAME

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <thread>

#include "tests/opencl/support/compute.h"

namespace {

thread_local size_t allocations = 0;
std::atomic<int> system_calls;

}  // namespace

// NOLINTBEGIN(bugprone-reserved-identifier): glibc's own name for its allocator
extern "C" void* __libc_malloc(size_t size);
// NOLINTEND(bugprone-reserved-identifier)
extern "C" __attribute__((visibility("default"))) void* malloc(size_t size) {
  ++allocations;
  return __libc_malloc(size);
}

namespace calrun::test {
namespace {

void say(const std::string& line) {
  std::puts(line.c_str());
  std::fflush(stdout);
}

void say_ready_and_await_line() {
  say("ready");
  std::getchar();
}

// Kernels and transfers of every kind, all behind a user event that is never set.
void hold_user_event() {
  Compute compute;
  std::vector<int> data = pattern(8 << 20);
  const size_t bytes = data.size() * sizeof(int);
  cl_mem buffer = compute.make_buffer(data, CL_MEM_ALLOC_HOST_PTR);
  cl_kernel add = compute.make_kernel("add");
  compute.set_arguments(add, buffer, 1);
  cl_event never = compute.make_user_event();
  ok(clEnqueueWriteBuffer(compute.queue, buffer, CL_FALSE, 0, bytes, data.data(), 1, &never, nullptr));
  for (int i = 0; i < 100; ++i) ok(compute.launch(add, 64));
  ok(clEnqueueReadBuffer(compute.queue, buffer, CL_FALSE, 0, bytes, data.data(), 0, nullptr, nullptr));
  ok(clSetEventCallback(
      never, CL_COMPLETE, [](cl_event, cl_int, void*) {}, nullptr));
  say("ready");
  ok(clFinish(compute.queue));
}

void churn() {
  Compute compute;
  std::vector<int> data = pattern(8 << 20);
  const size_t bytes = data.size() * sizeof(int);
  cl_mem buffer = compute.make_buffer(data);
  cl_kernel add = compute.make_kernel("add");
  compute.set_arguments(add, buffer, 1);
  for (bool first = true;; first = false) {
    ok(clEnqueueWriteBuffer(compute.queue, buffer, CL_FALSE, 0, bytes, data.data(), 0, nullptr, nullptr));
    for (int i = 0; i < 500; ++i) ok(compute.launch(add, 64));
    ok(clEnqueueReadBuffer(compute.queue, buffer, CL_TRUE, 0, bytes, data.data(), 0, nullptr, nullptr));
    if (first) say("ready");
  }
}

// Reports what waits, polls, callbacks and later calls return once the worker has gone.
void outlive_worker() {
  Compute compute;
  cl_event never = compute.make_user_event();
  cl_event* marker = compute.new_event();
  ok(clEnqueueMarkerWithWaitList(compute.queue, 1, &never, marker));
  std::atomic<cl_int> called_with = 1;
  const auto callback = [](cl_event, cl_int status, void* out) { *static_cast<std::atomic<cl_int>*>(out) = status; };
  ok(clSetEventCallback(*marker, CL_COMPLETE, callback, &called_with));
  say("ready");
  const cl_int finished = clFinish(compute.queue);
  cl_int created = CL_SUCCESS;
  clCreateBuffer(compute.context, 0, 4, nullptr, &created);
  while (called_with == 1) std::this_thread::yield();
  say("finish " + std::to_string(finished) + " create " + std::to_string(created) + " callback " +
      std::to_string(called_with));
}

void fork_after_use() {
  Compute compute;
  cl_mem buffer = compute.make_buffer(pattern(64));
  cl_kernel add = compute.make_kernel("add");
  compute.set_arguments(add, buffer, 1);
  ok(compute.launch(add, 64));
  if (fork() == 0) {
    say("inherited " + std::to_string(compute.launch(add, 64)));
    Compute own;
    say(own.read(own.make_buffer(pattern(64, 7)), 64) == pattern(64, 7) ? "child right" : "child wrong");
    std::exit(0);
  }
  wait(nullptr);
  say(compute.read(buffer, 64) == pattern(64, 1) ? "parent right" : "parent wrong");
}

void work_at_exit() {
  static Compute compute;
  static cl_mem buffer = compute.make_buffer(pattern(64));
  static cl_kernel add = compute.make_kernel("add");
  compute.set_arguments(add, buffer, 1);
  std::atexit([] {
    say(compute.read(buffer, 64) == pattern(64, 1) ? "right" : "wrong");
    for (int i = 0; i < 1000; ++i) compute.launch(add, 64);
  });
  ok(compute.launch(add, 64));
  std::exit(42);
}

// From here on, every system call of this thread but those for ending it is counted and not made.
void trap_system_calls() {
  std::signal(SIGSYS, [](int) { ++system_calls; });
  std::array<sock_filter, 5> rules = {{
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_rt_sigreturn, 2, 0),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_exit, 1, 0),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_TRAP),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
  }};
  const sock_fprog filter{rules.size(), rules.data()};
  ok(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
  ok(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter));
}

// The test stops the worker after "ready", so a launch that needed an answer would never return.
void count_launch_costs() {
  constexpr int kLaunches = 400;
  Compute compute;
  cl_mem buffer = compute.make_buffer(pattern(64));
  cl_kernel add = compute.make_kernel("add");
  const auto launch_all = [&](int count) {
    for (int i = 0; i < count; ++i) {
      cl_event event = nullptr;
      compute.set_arguments(add, buffer, i % 2);
      ok(compute.launch(add, 64, &event));
      ok(clReleaseEvent(event));
    }
  };
  launch_all(kLaunches);
  ok(clFinish(compute.queue));
  say_ready_and_await_line();
  // This one wakes the worker, which counts as awake from then on.
  launch_all(1);
  size_t allocated = 0;
  std::thread([&] {
    trap_system_calls();
    const size_t before = allocations;
    launch_all(kLaunches);
    allocated = allocations - before;
    syscall(SYS_exit, 0);
  }).join();
  say("allocations " + std::to_string(allocated) + " system calls " + std::to_string(system_calls));
  say(compute.read(buffer, 64) == pattern(64, kLaunches) ? "right" : "wrong");
}

// Kernels that take a while and print this process's id. Every other one is from a binary.
void print_from_kernels() {
  Compute compute;
  cl_kernel kernel = compute.make_kernel("tell", R"(kernel void tell(volatile global int* data, int who, int round) {
    for (int i = 0; i < 20000; ++i) data[0] += 1;
    printf("%d %d\n", who, round); })");
  const std::array kernels = {kernel, compute.kernel_of(compute.reload_from_binary(kernel), "tell")};
  cl_mem buffer = compute.make_buffer(4);
  say_ready_and_await_line();
  for (int round = 0; round < 300; ++round) {
    compute.set_arguments(kernels.at(round % 2), buffer, getpid(), round);
    ok(compute.launch(kernels.at(round % 2), 1));
    if (round % 7 == 0) ok(clFinish(compute.queue));
  }
  ok(clFinish(compute.queue));
}

void call_refused_twice() {
  const Compute compute;
  for (int i = 0; i < 2; ++i) {
    cl_int status = CL_SUCCESS;
    cl_mem made = clCreateFromGLBuffer(compute.context, CL_MEM_READ_WRITE, 1, &status);
    say(std::to_string(status) + (made == nullptr ? " null" : " object"));
  }
}

}  // namespace
}  // namespace calrun::test

int main(int count, char** arguments) {
  using namespace calrun::test;
  try {
    const std::map<std::string, void (*)()> scenarios = {
        {"hold-user-event", hold_user_event}, {"churn", churn},
        {"outlive-worker", outlive_worker},   {"fork", fork_after_use},
        {"work-at-exit", work_at_exit},       {"launch-costs", count_launch_costs},
        {"refused", call_refused_twice},      {"print", print_from_kernels},
    };
    scenarios.at(count > 1 ? arguments[1] : "")();
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "scenario: %s\n", error.what());
    return 1;
  }
}
