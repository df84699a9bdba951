#include <array>
#include <filesystem>
#include <fstream>

#include "tests/opencl/api/fixture.h"

namespace calrun::test {
namespace {

struct Kernels : ApiTest {
  std::vector<int> after_adding_one(cl_kernel add) {
    cl_mem buffer = make_buffer(pattern(4));
    set_arguments(add, buffer, 1);
    ok(launch(add, 4));
    return read(buffer, 4);
  }
};
using Programs = Kernels;
using ForwardedKernels = Kernels;

TEST_F(Kernels, EachLaunchHasTheArgumentsOfItsMoment) {
  const std::array buffers = {make_buffer(pattern(64)), make_buffer(pattern(64))};
  cl_kernel add = make_kernel("add");
  // More than the ring holds.
  for (int i = 1; i <= 10000; ++i) {
    set_arguments(add, buffers[i % 2], i);
    ok(launch(add, 64));
  }
  EXPECT_EQ(read(buffers[0], 64), pattern(64, 25005000));
  EXPECT_EQ(read(buffers[1], 64), pattern(64, 25000000));
}

TEST_F(Kernels, AValueThatLooksLikeAHandleStaysAValue) {
  cl_kernel keep_it = make_kernel("keep", "kernel void keep(global ulong* out, ulong value) { *out = value; }", "-w");
  cl_mem out = make_buffer(8);
  set_arguments(keep_it, out, out);
  ok(launch(keep_it, 1));
  cl_mem kept = nullptr;
  ok(clEnqueueReadBuffer(queue, out, CL_TRUE, 0, 8, &kept, 0, nullptr, nullptr));
  EXPECT_EQ(kept, out);
}

TEST_F(Kernels, TakeLocalMemoryStructuresAndNullBuffers) {
  cl_kernel mix = make_kernel("mix_all", R"(typedef struct { int a[5]; } Five;
    kernel void mix_all(global int* out, Five five, global int* none, local int* scratch) {
      scratch[0] = five.a[4]; out[0] = scratch[0] + (none == 0 ? 100 : 0); })");
  cl_mem out = make_buffer(4);
  set_arguments(mix, out, std::array{1, 2, 3, 4, 5}, cl_mem{});
  ok(clSetKernelArg(mix, 3, 4096, nullptr));
  ok(clSetKernelArg(mix, 3, 64, nullptr));
  ok(clSetKernelArg(mix, 3, 4096, nullptr));
  const auto local_bytes = info<cl_ulong>(clGetKernelWorkGroupInfo, mix, device, CL_KERNEL_LOCAL_MEM_SIZE);
  // PoCL 6 does not count arguments.
  EXPECT_TRUE(local_bytes >= 4096 || is_pocl_6()) << local_bytes;
  ok(clEnqueueTask(queue, mix, 0, nullptr, nullptr));
  EXPECT_EQ(read(out, 1)[0], 105);
}

TEST_F(Kernels, AnArgumentThatChangesItsFormLeavesTheOthersAsTheyWere) {
  cl_kernel sum = make_kernel("sum", R"(
    kernel void sum(char a, global int* extra, short b, int4 c, global int* out, long d) {
      *out = a + (extra ? *extra : 0) + b + c.w + d; })");
  cl_mem extra = make_buffer(std::vector{100000});
  cl_mem out = make_buffer(4);
  const auto set = [&](cl_uint index, const auto& value) {
    ok(clSetKernelArg(sum, index, sizeof(std::array{value}), &value));
  };
  const auto result = [&] {
    ok(launch(sum, 1));
    return read(out, 1)[0];
  };
  set(5, cl_long{1000});
  set(1, extra);
  set(4, out);
  set(3, std::array{0, 0, 0, 100});
  set(0, cl_char{1});
  EXPECT_EQ(launch(sum, 1), CL_INVALID_KERNEL_ARGS);
  set(2, cl_short{10});
  EXPECT_EQ(result(), 101111);
  ok(clSetKernelArg(sum, 1, sizeof(cl_mem), nullptr));
  set(2, cl_short{20});
  set(5, cl_long{2000});
  EXPECT_EQ(result(), 2121);
  set(1, extra);
  set(0, cl_char{3});
  set(3, std::array{0, 0, 0, 300});
  EXPECT_NE(clSetKernelArg(sum, 2, sizeof(cl_mem), &out), CL_SUCCESS);
  EXPECT_EQ(result(), 102323);
}

TEST_F(Kernels, ArgumentsAreToldApartAlsoWithoutArgumentInformation) {
  cl_kernel sum = make_kernel_without_argument_info(
      "sum", "kernel void sum(global int* out, long a, int b, local int* l) { *l = a + b; *out = *l; }");
  cl_mem out = make_buffer(4);
  set_arguments(sum, out, cl_long{100}, 5);
  EXPECT_EQ(launch(sum, 1), CL_INVALID_KERNEL_ARGS);
  ok(clSetKernelArg(sum, 3, 8, nullptr));
  ok(launch(sum, 1));
  EXPECT_EQ(read(out, 1)[0], 105);
}

TEST_F(Kernels, BadCallsFailAtTheCallAlsoAfterGoodOnes) {
  cl_kernel add = make_kernel("add");
  cl_kernel unset = kernel_of(info<cl_program>(clGetKernelInfo, add, CL_KERNEL_PROGRAM), "add");
  cl_mem buffer = make_buffer(pattern(64));
  const size_t global = 64;
  const size_t indivisible = 7;
  const cl_long wide = 0;
  for (int round = 0; round < 2; ++round) {
    set_arguments(add, buffer, 1);
    ok(launch(add, global));
    EXPECT_EQ(clEnqueueNDRangeKernel(queue, add, 1, nullptr, &global, &indivisible, 0, nullptr, nullptr),
              CL_INVALID_WORK_GROUP_SIZE);
    EXPECT_EQ(clEnqueueNDRangeKernel(queue, add, 0, nullptr, &global, nullptr, 0, nullptr, nullptr),
              CL_INVALID_WORK_DIMENSION);
    EXPECT_EQ(clSetKernelArg(add, 1, sizeof wide, &wide), CL_INVALID_ARG_SIZE);
    EXPECT_EQ(clSetKernelArg(add, 2, sizeof wide, &wide), CL_INVALID_ARG_INDEX);
    EXPECT_EQ(launch(unset, global), CL_INVALID_KERNEL_ARGS);
  }
  EXPECT_EQ(read(buffer, 64), pattern(64, 2));
}

TEST_F(Kernels, ARangeThatItsGroupsDoNotDivideFailsAlsoAfterOthersOfItsMagnitude) {
  cl_kernel add = make_kernel("add");
  set_arguments(add, make_buffer(4096), 1);
  const size_t group = 16;
  std::vector<cl_int> statuses;
  for (const size_t items : {528, 544, 545, 560, 561})
    statuses.push_back(clEnqueueNDRangeKernel(queue, add, 1, nullptr, &items, &group, 0, nullptr, nullptr));
  EXPECT_EQ(statuses, (std::vector<cl_int>{0, 0, CL_INVALID_WORK_GROUP_SIZE, 0, CL_INVALID_WORK_GROUP_SIZE}));
  ok(clFinish(queue));
}

TEST_F(Kernels, OneOfTheSameNameHasTheArgumentsOfItsOwnBuild) {
  cl_program program = make_program(R"(
    #ifdef BY_VALUE
    kernel void put(global int* to, long value) { *to = value; }
    #else
    kernel void put(global int* to, global int* from) { *to = *from; }
    #endif)");
  cl_mem buffer = make_buffer(pattern(1, 7));
  const auto run = [&](const char* options, auto value) {
    ok(clBuildProgram(program, 0, nullptr, options, nullptr, nullptr));
    for (int round = 0; round < 2; ++round) {
      cl_kernel put = clCreateKernel(program, "put", nullptr);
      set_arguments(put, buffer, value);
      ok(launch(put, 1));
      ok(clFinish(queue));
      ok(clReleaseKernel(put));
    }
    return read(buffer, 1)[0];
  };
  EXPECT_EQ(run("-DBY_VALUE", cl_long{3}), 3);
  EXPECT_EQ(run("-DBY_BUFFER", make_buffer(pattern(1, 9))), 9);
}

TEST_F(Kernels, ACloneStartsWithTheArgumentsAndThenGoesItsOwnWay) {
  cl_kernel add = make_kernel("add");
  cl_mem buffer = make_buffer(pattern(4));
  set_arguments(add, buffer, 1);
  cl_kernel clone = keep(clCloneKernel(add, nullptr), clReleaseKernel);
  set_arguments(add, buffer, 10);
  ok(launch(clone, 4));
  ok(launch(add, 4));
  EXPECT_EQ(read(buffer, 4), pattern(4, 11));
}

TEST_F(Kernels, ManyThreadsLaunchAtOnce) {
  std::vector<std::thread> threads;
  std::atomic<int> right = 0;
  for (int amount = 1; amount <= 6; ++amount) {
    threads.emplace_back([&right, amount] {
      Compute own;
      cl_mem buffer = own.make_buffer(pattern(64));
      cl_kernel add = own.make_kernel("add");
      own.set_arguments(add, buffer, amount);
      for (int round = 1; round <= 300; ++round) {
        ok(own.launch(add, 64));
        right += own.read(buffer, 64) == pattern(64, amount * round) ? 1 : 0;
      }
    });
  }
  for (std::thread& thread : threads) thread.join();
  EXPECT_EQ(right, 6 * 300);
}

TEST_F(Kernels, ANativeOneRunsInThisProcessInItsPlaceInTheQueue) {
  struct Arguments {
    int* from;
    int* to;
    pid_t* ran_in;
  };
  const std::array buffers = {make_buffer(pattern(4), CL_MEM_HOST_NO_ACCESS), make_buffer(pattern(4))};
  cl_kernel add = make_kernel("add");
  cl_event gate = make_user_event();
  set_arguments(add, buffers[0], 10);
  ok(launch(add, 4, nullptr, gate));
  pid_t ran_in = 0;
  Arguments arguments{nullptr, nullptr, &ran_in};
  std::array<const void*, 2> places = {&arguments.from, &arguments.to};
  const auto double_up = [](void* given) {
    const auto& own = *static_cast<Arguments*>(given);
    for (int i = 0; i < 4; ++i) own.to[i] = 2 * own.from[i];
    *own.ran_in = getpid();
  };
  cl_event* event = new_event();
  ok(clEnqueueNativeKernel(queue, double_up, &arguments, sizeof arguments, 2, buffers.data(), places.data(), 0, nullptr,
                           event));
  arguments = {};
  set_arguments(add, buffers[1], 1);
  ok(launch(add, 4));
  ok(clSetUserEventStatus(gate, CL_COMPLETE));
  EXPECT_EQ(read(buffers[1], 4), (std::vector{21, 23, 25, 27}));
  EXPECT_EQ(ran_in, getpid());
  EXPECT_EQ(info<cl_command_type>(clGetEventInfo, *event, CL_EVENT_COMMAND_TYPE),
            cl_command_type{CL_COMMAND_NATIVE_KERNEL});
}

TEST_F(Kernels, WhatOnePrintsIsOnStdoutWhenItsWaitReturns) {
  cl_kernel greet = make_kernel("greet", R"(kernel void greet(int n) { printf("hello %d\n", n); })");
  cl_event gate = make_user_event();
  ::testing::internal::CaptureStdout();
  for (int n = 1; n <= 3; ++n) {
    set_arguments(greet, n);
    ok(launch(greet, 1, nullptr, gate));
    if (n == 2) ok(clSetUserEventStatus(gate, CL_COMPLETE));
  }
  ok(clFinish(queue));
  EXPECT_EQ(::testing::internal::GetCapturedStdout(), "hello 1\nhello 2\nhello 3\n");
}

TEST_F(ForwardedKernels, ALaunchWithAReleasedBufferIsAnError) {
  cl_kernel add = make_kernel("add");
  cl_mem buffer = clCreateBuffer(context, CL_MEM_READ_WRITE, 256, nullptr, nullptr);
  set_arguments(add, buffer, 1);
  ok(launch(add, 64));
  ok(clReleaseMemObject(buffer));
  EXPECT_EQ(launch(add, 64), CL_INVALID_KERNEL_ARGS);
}

TEST_F(Programs, AFailedBuildHasItsLogAndCallsBack) {
  cl_program program = make_program("kernel void broken() { no_such_name; }");
  std::atomic<int> calls = 0;
  const auto count = [](cl_program, void* out) { ++*static_cast<std::atomic<int>*>(out); };
  EXPECT_EQ(clBuildProgram(program, 0, nullptr, nullptr, count, &calls), CL_BUILD_PROGRAM_FAILURE);
  EXPECT_NE(info_string(clGetProgramBuildInfo, program, device, CL_PROGRAM_BUILD_LOG).find("no_such_name"),
            std::string::npos);
  EXPECT_EQ(calls, 1);
}

TEST_F(Programs, ReportTheOptionsThatTheyWereGiven) {
  cl_kernel add = make_kernel("add", kKernels, "-DA=1 -w");
  auto* program = info<cl_program>(clGetKernelInfo, add, CL_KERNEL_PROGRAM);
  EXPECT_EQ(info_string(clGetProgramBuildInfo, program, device, CL_PROGRAM_BUILD_OPTIONS), "-DA=1 -w");
  // Of the drivers that are tested, the others always give it.
  EXPECT_EQ(clGetKernelArgInfo(add, 0, CL_KERNEL_ARG_NAME, 0, nullptr, nullptr),
            is_pocl() ? CL_KERNEL_ARG_INFO_NOT_AVAILABLE : CL_SUCCESS);
  EXPECT_EQ(info_string(clGetKernelArgInfo, make_kernel("add", kKernels, "-cl-kernel-arg-info"), 1, CL_KERNEL_ARG_NAME),
            "amount");
}

TEST_F(Programs, ASourceLongerThanTheRingGoesThereAndBack) {
  const std::string source = "/*" + std::string(1 << 20, 'x') + "*/" + kKernels;
  cl_kernel add = make_kernel("add", source);
  EXPECT_TRUE(info_string(clGetProgramInfo, info<cl_program>(clGetKernelInfo, add, CL_KERNEL_PROGRAM),
                          CL_PROGRAM_SOURCE) == source);
  EXPECT_EQ(after_adding_one(add), pattern(4, 1));
}

TEST_F(Programs, ABinaryMakesAProgramThatRuns) {
  cl_program loaded = reload_from_binary(make_kernel("add"));
  EXPECT_EQ(after_adding_one(kernel_of(loaded, "add")), pattern(4, 1));
}

// None is run: Debian's PoCL 3.1 lists some, but lacks their source.
TEST_F(Programs, AreMadeOfTheBuiltInKernelsThatTheDeviceListsAndNoOthers) {
  const std::string names = info_string(clGetDeviceInfo, device, CL_DEVICE_BUILT_IN_KERNELS);
  if (names.empty()) GTEST_SKIP() << "this device has no built-in kernels";
  cl_int status = CL_SUCCESS;
  cl_program program = clCreateProgramWithBuiltInKernels(context, 1, &device, names.c_str(), &status);
  ok(status);
  EXPECT_EQ(info<cl_device_id>(clGetProgramInfo, keep(program, clReleaseProgram), CL_PROGRAM_DEVICES), device);
  EXPECT_EQ(clCreateProgramWithBuiltInKernels(context, 1, &device, "no.such.kernel", &status), nullptr);
  EXPECT_EQ(status, CL_INVALID_VALUE);
}

TEST_F(Programs, SeparatelyCompiledPartsLink) {
  cl_program header = make_program("int step(int value);");
  const char* name = "step.h";
  const std::array parts = {
      make_program("#include \"step.h\"\nkernel void add(global int* d, int a) { d[get_global_id(0)] += step(a); }"),
      make_program("int step(int value) { return 5 * value; }")};
  for (cl_program part : parts)
    ok(clCompileProgram(part, 0, nullptr, "-Dstep=my_step", 1, &header, &name, nullptr, nullptr));
  cl_int status = -1;
  cl_program linked = clLinkProgram(context, 0, nullptr, "", 2, parts.data(), nullptr, nullptr, &status);
  ok(status);
  EXPECT_EQ(after_adding_one(kernel_of(keep(linked, clReleaseProgram), "add")), pattern(4, 5));
}

TEST_F(Programs, AllKernelsOfOneAreMadeAtOnce) {
  cl_program program = make_program(kKernels);
  ok(clBuildProgram(program, 0, nullptr, nullptr, nullptr, nullptr));
  std::array<cl_kernel, 3> kernels{};
  cl_uint count = 0;
  EXPECT_EQ(clCreateKernelsInProgram(program, 1, kernels.data(), &count), CL_INVALID_VALUE);
  ok(clCreateKernelsInProgram(program, kernels.size(), kernels.data(), &count));
  ASSERT_EQ(count, 2U);
  EXPECT_EQ(kernels[2], nullptr);
  if (info_string(clGetKernelInfo, kernels[0], CL_KERNEL_FUNCTION_NAME) != "add") std::swap(kernels[0], kernels[1]);
  EXPECT_EQ(after_adding_one(keep(kernels[0], clReleaseKernel)), pattern(4, 1));
  ok(clReleaseKernel(kernels[1]));
}

TEST_F(Programs, IncludesAreFoundFromTheWorkingDirectoryAndReadAtEachBuild) {
  namespace fs = std::filesystem;
  const fs::path before = fs::current_path();
  const fs::path directory = fs::temp_directory_path() / ("calrun-includes-" + std::to_string(getpid()));
  fs::create_directories(directory / "relative/deeper");
  std::ofstream(directory / "relative/deeper/outer.h") << "#include \"inner.h\"\n";
  fs::current_path(directory);
  const std::string body = "\nkernel void add(global int* d, int a) { d[get_global_id(0)] += a * FACTOR; }";
  for (const std::string head : {"# include <deeper/outer.h>", "#define FILE \"deeper/outer.h\"\n#include FILE"}) {
    for (const int factor : {2, 3, 2}) {
      std::ofstream(directory / "relative/deeper/inner.h") << "#define FACTOR " << factor << "\n";
      EXPECT_EQ(after_adding_one(make_kernel("add", head + body, "-I relative")), pattern(4, factor));
    }
  }
  fs::current_path(before);
  fs::remove_all(directory);
}

TEST_F(Programs, BuildingOneAgainLeavesItsTwinAlone) {
  const char* source = "kernel void add(global int* d, int a) { d[get_global_id(0)] += a * FACTOR; }";
  cl_kernel twin = make_kernel("add", source, "-DFACTOR=2");
  auto* busy = info<cl_program>(clGetKernelInfo, twin, CL_KERNEL_PROGRAM);
  EXPECT_EQ(clBuildProgram(busy, 0, nullptr, "-DFACTOR=3", nullptr, nullptr), CL_INVALID_OPERATION);
  cl_program program = make_program(source);
  ok(clBuildProgram(program, 0, nullptr, "-DFACTOR=2", nullptr, nullptr));
  ok(clBuildProgram(program, 0, nullptr, "-DFACTOR=3", nullptr, nullptr));
  EXPECT_EQ(after_adding_one(kernel_of(program, "add")), pattern(4, 3));
  EXPECT_EQ(after_adding_one(kernel_of(busy, "add")), pattern(4, 2));
  EXPECT_EQ(after_adding_one(make_kernel("add", source, "-DFACTOR=2")), pattern(4, 2));
}

}  // namespace
}  // namespace calrun::test
