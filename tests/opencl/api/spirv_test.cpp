#include <filesystem>
#include <fstream>

#include "tests/opencl/api/fixture.h"

namespace calrun::test {
namespace {

struct Spirv : ApiTest {
  void SetUp() override {
    if (!has_extension("cl_khr_il_program") || !std::filesystem::exists(file))
      GTEST_SKIP() << "this driver takes no SPIR-V, or none was built";
  }

  std::filesystem::path file = std::filesystem::read_symlink("/proc/self/exe").parent_path() / "kernels/basic.spv";
};

TEST_F(Spirv, ProgramsRunWhetherMadeByTheCoreCallOrTheExtensions) {
  std::ifstream stream(file);
  const std::vector<char> il(std::istreambuf_iterator<char>(stream), {});
  void* extensions = clGetExtensionFunctionAddressForPlatform(platform, "clCreateProgramWithILKHR");
  ASSERT_NE(extensions, nullptr);
  for (const auto create : {clCreateProgramWithIL, reinterpret_cast<clCreateProgramWithILKHR_fn>(extensions)}) {
    cl_program program = keep(create(context, il.data(), il.size(), nullptr), clReleaseProgram);
    ok(clBuildProgram(program, 0, nullptr, nullptr, nullptr, nullptr));
    EXPECT_EQ(info_array<char>(clGetProgramInfo, program, CL_PROGRAM_IL), il);
    cl_kernel fill = kernel_of(program, "fill");
    cl_mem buffer = make_buffer(8);
    set_arguments(fill, buffer, 7);
    ok(launch(fill, 2));
    EXPECT_EQ(read(buffer, 2), (std::vector{7, 7}));
  }
}

TEST_F(Spirv, TheNamesThatADeviceListsCanBeRead) {
  if (!has_extension("cl_khr_spirv_queries")) GTEST_SKIP();
  const auto names = info_array<const char*>(clGetDeviceInfo, device, opencl::kSpirvInstructionSets);
  EXPECT_EQ(std::count(names.begin(), names.end(), std::string("OpenCL.std")), 1);
}

}  // namespace
}  // namespace calrun::test
