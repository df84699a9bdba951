#include <set>

#include "tests/level_zero/api/fixture.h"

namespace calrun::test::ze {
namespace {

struct Modules : ZeTest {
  // Runs a kernel that has one argument on one item, whose int starts as `value`.
  int result_of(ze_module_handle_t from, const char* name, int value = 0) {
    int* item = allocate_with(Kind::kHost, Ints{value});
    ze_kernel_handle_t one = make_kernel(from, name);
    set_arguments(one, item);
    ok(zeKernelSetGroupSize(one, 1, 1, 1));
    append_launch(list, one, kOneGroup);
    run();
    return *item;
  }

  static std::string text_of(ze_module_build_log_handle_t log) {
    const auto letters = get_all<char, size_t>(zeModuleBuildLogGetString, log);
    EXPECT_TRUE(letters.empty() || letters.back() == '\0');
    return letters.empty() ? "" : letters.data();
  }

  static bool has_imports(ze_module_handle_t of) {
    return (get<ze_module_properties_t>(zeModuleGetProperties, of).flags & ZE_MODULE_PROPERTY_FLAG_IMPORTS) != 0;
  }

  ze_module_handle_t load_library(const std::string& name) {
    const Bytes code = read_module_file(name);
    auto description = describe_module(code);
    description.pBuildFlags = "-library-compilation";
    return make_module(description);
  }
};

TEST_F(Modules, ANativeBinaryRunsInAnotherModule) {
  const Bytes native = get_all<uint8_t, size_t>(zeModuleGetNativeBinary, module("basic.spv"));
  ASSERT_FALSE(native.empty());
  EXPECT_EQ(result_of(make_module(describe_module(native, ZE_MODULE_FORMAT_NATIVE)), "increment", 4), 5);
}

TEST_F(Modules, ABadNativeBinaryIsRefused) {
  const Bytes rubbish = noise(256);
  const auto description = describe_module(rubbish, ZE_MODULE_FORMAT_NATIVE);
  ze_module_handle_t made = nullptr;
  const ze_result_t result = zeModuleCreate(context, device, &description, &made, nullptr);
  EXPECT_TRUE(result == ZE_RESULT_ERROR_INVALID_NATIVE_BINARY || result == ZE_RESULT_ERROR_MODULE_BUILD_FAILURE)
      << name_of(result);
}

TEST_F(Modules, AFailedBuildStillGivesItsLog) {
  if (std::string_view(properties_of(device).name).starts_with("Intel"))
    GTEST_SKIP() << "Intel's compiler ends the process on input that is not SPIR-V";
  const Bytes rubbish = noise(256);
  const auto description = describe_module(rubbish);
  ze_module_handle_t made = nullptr;
  ze_module_build_log_handle_t log = nullptr;
  EXPECT_EQ(zeModuleCreate(context, device, &description, &made, &log), ZE_RESULT_ERROR_MODULE_BUILD_FAILURE);
  ASSERT_NE(log, nullptr);
  EXPECT_NE(text_of(keep(log, zeModuleBuildLogDestroy)), "");
}

TEST_F(Modules, AGoodBuildTakesFlagsAndItsLogOutlivesTheModule) {
  const Bytes code = read_module_file("constants.spv");
  auto description = describe_module(code);
  description.pBuildFlags = "-ze-opt-disable";
  ze_module_handle_t made = nullptr;
  ze_module_build_log_handle_t log = nullptr;
  ok(zeModuleCreate(context, device, &description, &made, &log));
  ASSERT_NE(log, nullptr);
  const std::string text = text_of(keep(log, zeModuleBuildLogDestroy));
  ok(zeModuleDestroy(made));
  EXPECT_EQ(text_of(log), text);
}

TEST_F(Modules, ASpecialisationConstantReplacesItsDefault) {
  const Bytes code = read_module_file("constants.spv");
  const uint32_t id = 1;
  // The specification gives the value no size, and Intel's driver reads 64 bits.
  const uint64_t value = 77;
  const void* address = &value;
  const ze_module_constants_t constants = {1, &id, &address};
  auto description = describe_module(code);
  description.pConstants = &constants;
  EXPECT_EQ(result_of(make_module(description), "read_constant"), 77);
  EXPECT_EQ(result_of(module("constants.spv"), "read_constant"), 5);
}

TEST_F(Modules, KernelNamesStayValidAcrossOtherCalls) {
  const auto names = get_all<const char*>(zeModuleGetKernelNames, module("basic.spv"));
  EXPECT_STREQ(get_all<const char*>(zeModuleGetKernelNames, module("constants.spv")).at(0), "read_constant");
  std::array<const char*, 3> few{};
  uint32_t count = 2;
  ok(zeModuleGetKernelNames(module("basic.spv"), &count, few.data()));
  EXPECT_STREQ(few[1], names.at(1));
  EXPECT_EQ(few[2], nullptr);
  const std::set<std::string> all(names.begin(), names.end());
  for (const char* name : {"nothing", "add", "fill", "increment", "mixed", "reverse_group", "geometry", "follow"}) {
    EXPECT_TRUE(all.contains(name)) << name;
  }
}

TEST_F(Modules, UnknownNamesAreRefused) {
  auto description = blank<ze_kernel_desc_t>();
  description.pKernelName = "absent";
  ze_kernel_handle_t made = nullptr;
  EXPECT_EQ(zeKernelCreate(module("basic.spv"), &description, &made), ZE_RESULT_ERROR_INVALID_KERNEL_NAME);
  void* pointer = nullptr;
  EXPECT_NE(zeModuleGetGlobalPointer(module("basic.spv"), "absent", nullptr, &pointer), ZE_RESULT_SUCCESS);
  EXPECT_NE(zeModuleGetFunctionPointer(module("basic.spv"), "absent", &pointer), ZE_RESULT_SUCCESS);
}

TEST_F(Modules, AGlobalIsReadAndWrittenThroughItsPointer) {
  if (!has_module_file("globals.spv")) GTEST_SKIP() << "no globals.spv";
  const Bytes code = read_module_file("globals.spv");
  auto description = describe_module(code);
  description.pBuildFlags = "-ze-take-global-address";
  ze_module_handle_t globals = make_module(description);
  size_t size = 0;
  auto* counter = static_cast<int*>(get<void*>(zeModuleGetGlobalPointer, globals, "counter", &size));
  EXPECT_EQ(size, sizeof(int));
  EXPECT_EQ(fetch(counter, 1), Ints{7});
  const int hundred = 100;
  copy_now(counter, &hundred, sizeof(hundred));
  result_of(globals, "bump_counter");
  EXPECT_EQ(fetch(counter, 1), Ints{101});
}

TEST_F(Modules, ADynamicLinkFailsUntilEveryImportIsThere) {
  std::array parts = {load_library("link_main.spv"), load_library("link_part.spv")};
  EXPECT_TRUE(has_imports(parts[0]));
  EXPECT_FALSE(has_imports(module("basic.spv")));
  ze_module_build_log_handle_t log = nullptr;
  EXPECT_EQ(zeModuleDynamicLink(1, parts.data(), &log), ZE_RESULT_ERROR_MODULE_LINK_FAILURE);
  ASSERT_NE(log, nullptr);
  text_of(keep(log, zeModuleBuildLogDestroy));
  ok(zeModuleDynamicLink(parts.size(), parts.data(), nullptr));
  EXPECT_EQ(result_of(parts[0], "use_twice", 10), 20);
}

TEST_F(Modules, AProgramIsMadeOfSeveralInputs) {
  if (!has_extension(driver, ZE_MODULE_PROGRAM_EXP_NAME)) GTEST_SKIP() << "no " ZE_MODULE_PROGRAM_EXP_NAME;
  const Bytes first = read_module_file("link_main.spv");
  const Bytes second = read_module_file("link_part.spv");
  const std::array sizes = {first.size(), second.size()};
  std::array inputs = {first.data(), second.data()};
  std::array flags = {"", ""};
  auto program = blank<ze_module_program_exp_desc_t>();
  program.count = inputs.size();
  program.inputSizes = sizes.data();
  program.pInputModules = inputs.data();
  program.pBuildFlags = flags.data();
  // Its own input is ignored, but validation wants one.
  auto description = describe_module(first);
  description.pNext = &program;
  EXPECT_EQ(result_of(make_module(description), "use_twice", 10), 20);
}

}  // namespace
}  // namespace calrun::test::ze
