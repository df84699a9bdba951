#include <cstring>

#include "tests/cuda/api/fixture.h"

namespace calrun::test::cuda {
namespace {

// Options that ask for both logs. The driver writes to them until the call or the link is over.
struct JitLogs {
  explicit JitLogs(size_t capacity = 4000)
      : values{info.data(), pointer_to(capacity), errors.data(), pointer_to(capacity), pointer_to(1)} {}

  size_t info_size() const { return static_cast<unsigned>(address_of(values[1])); }
  size_t errors_size() const { return static_cast<unsigned>(address_of(values[3])); }

  std::array<char, 4096> info{};
  std::array<char, 4096> errors{};
  std::array<CUjit_option, 5> options = {CU_JIT_INFO_LOG_BUFFER, CU_JIT_INFO_LOG_BUFFER_SIZE_BYTES,
                                         CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES,
                                         CU_JIT_LOG_VERBOSE};
  std::array<void*, 5> values;
};

struct Linking : CudaTest {
  CUlinkState start_link(JitLogs& logs) {
    return query<CUlinkState>(cuLinkCreate, logs.options.size(), logs.options.data(), logs.values.data());
  }

  static CUresult add_ptx(CUlinkState link, std::string ptx) {
    return cuLinkAddData(link, CU_JIT_INPUT_PTX, ptx.data(), ptx.size() + 1, "input.ptx", 0, nullptr, nullptr);
  }

  static CUresult load(CUmodule* out, const std::string& ptx, JitLogs& logs) {
    return cuModuleLoadDataEx(out, ptx.c_str(), logs.options.size(), logs.options.data(), logs.values.data());
  }

  int twice(CUmodule linked, int value) {
    store(data, Ints{value});
    ok(launch(get(cuModuleGetFunction, linked, "use_twice"), {}, stream, data));
    return fetch(data, 1)[0];
  }

  const std::string broken_ptx = ".version 8.0\n.target sm_75\n.address_size 64\n.visible .entry broken( {\n";
};

TEST_F(Linking, JoinsPartsFromMemoryIntoAnImageThatCanBeCopied) {
  JitLogs logs;
  CUlinkState link = start_link(logs);
  ok(add_ptx(link, read_image("link_main.ptx")));
  ok(add_ptx(link, read_image("link_part.ptx")));
  void* image = nullptr;
  const auto size = query<size_t>(cuLinkComplete, link, &image);
  const std::string copy(static_cast<const char*>(image), size);
  EXPECT_EQ(twice(get(cuModuleLoadData, image), 21), 42);
  ok(cuLinkDestroy(link));
  EXPECT_EQ(twice(get(cuModuleLoadData, copy.data()), 4), 8);
  EXPECT_STRNE(logs.info.data(), "");
  EXPECT_STREQ(logs.errors.data(), "");
}

TEST_F(Linking, JoinsPartsFromFiles) {
  CUlinkState link = keep(query<CUlinkState>(cuLinkCreate, 0, nullptr, nullptr), cuLinkDestroy);
  const std::filesystem::path relative = std::filesystem::relative(image_path("link_part.ptx"));
  ok(cuLinkAddFile(link, CU_JIT_INPUT_PTX, image_path("link_main.ptx").c_str(), 0, nullptr, nullptr));
  ok(cuLinkAddFile(link, CU_JIT_INPUT_PTX, relative.c_str(), 0, nullptr, nullptr));
  void* image = nullptr;
  ok(cuLinkComplete(link, &image, nullptr));
  EXPECT_EQ(twice(get(cuModuleLoadData, image), 5), 10);
}

TEST_F(Linking, AMissingFileIsRefused) {
  CUlinkState link = keep(query<CUlinkState>(cuLinkCreate, 0, nullptr, nullptr), cuLinkDestroy);
  EXPECT_EQ(cuLinkAddFile(link, CU_JIT_INPUT_PTX, image_path("absent.ptx").c_str(), 0, nullptr, nullptr),
            CUDA_ERROR_FILE_NOT_FOUND);
}

TEST_F(Linking, TheErrorLogNamesAnUndefinedFunction) {
  JitLogs logs;
  CUlinkState link = start_link(logs);
  ok(add_ptx(link, read_image("link_main.ptx")));
  void* image = nullptr;
  size_t size = 0;
  EXPECT_NE(cuLinkComplete(link, &image, &size), CUDA_SUCCESS);
  EXPECT_NE(std::strstr(logs.errors.data(), "twice"), nullptr) << logs.errors.data();
  ok(cuLinkDestroy(link));
}

TEST_F(Linking, BrokenPtxIsReportedInTheLogGivenAtTheStart) {
  JitLogs logs;
  CUlinkState link = start_link(logs);
  EXPECT_EQ(add_ptx(link, broken_ptx), CUDA_ERROR_INVALID_PTX);
  EXPECT_STRNE(logs.errors.data(), "");
  ok(cuLinkDestroy(link));
}

TEST_F(Linking, LoadingGoodPtxLogsNoError) {
  JitLogs logs;
  CUmodule loaded = nullptr;
  ok(load(&loaded, read_image("basic.ptx"), logs));
  EXPECT_STREQ(logs.errors.data(), "");
  // The info log is empty when the driver's cache had the code.
  EXPECT_LE(std::strlen(logs.info.data()), logs.info_size());
  ok(launch(get(cuModuleGetFunction, loaded, "increment"), threads(kCount), stream, data, kCount));
  EXPECT_EQ(fetch(data, kCount), pattern(kCount, 1));
}

TEST_F(Linking, LoadingBrokenPtxFillsTheErrorLogAsFarAsItHasRoom) {
  for (const size_t capacity : {4000, 8}) {
    JitLogs logs(capacity);
    CUmodule loaded = nullptr;
    EXPECT_EQ(load(&loaded, broken_ptx, logs), CUDA_ERROR_INVALID_PTX);
    EXPECT_STRNE(logs.errors.data(), "");
    EXPECT_LE(std::strlen(logs.errors.data()), capacity);
    EXPECT_GT(logs.errors_size(), 0);
    EXPECT_LE(logs.errors_size(), std::min<size_t>(capacity, 1000));
  }
}

TEST_F(Linking, OptionsPassValuesInAndOut) {
  std::array options = {CU_JIT_MAX_REGISTERS, CU_JIT_OPTIMIZATION_LEVEL, CU_JIT_WALL_TIME};
  std::array<void*, 3> values = {pointer_to(32), pointer_to(2), nullptr};
  float milliseconds = -1;
  std::memcpy(&values[2], &milliseconds, sizeof(float));
  CUmodule loaded = get(cuModuleLoadDataEx, read_image("basic.ptx").c_str(), 3, options.data(), values.data());
  std::memcpy(&milliseconds, &values[2], sizeof(float));
  EXPECT_GE(milliseconds, 0);
  EXPECT_LE(get(cuFuncGetAttribute, CU_FUNC_ATTRIBUTE_NUM_REGS, get(cuModuleGetFunction, loaded, "add")), 32);
}

}  // namespace
}  // namespace calrun::test::cuda
