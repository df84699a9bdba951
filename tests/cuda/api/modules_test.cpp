#include <algorithm>
#include <set>

#include "tests/cuda/api/fixture.h"

namespace calrun::test::cuda {
namespace {

// What nvcc puts in a program, and its runtime passes to the driver.
struct FatbinWrapper {
  int magic = 0x466243B1;
  int version = 1;
  const void* fatbin = nullptr;
  const void* unused = nullptr;
};

class InDirectory {
 public:
  explicit InDirectory(const std::filesystem::path& path) { std::filesystem::current_path(path); }
  ~InDirectory() { std::filesystem::current_path(before_); }

 private:
  std::filesystem::path before_ = std::filesystem::current_path();
};

struct Modules : CudaTest {
  int bump(CUfunction bump_counter) {
    ok(launch(bump_counter, {}, stream, data));
    return fetch(data, 1)[0];
  }
  int bump(CUmodule in) { return bump(get(cuModuleGetFunction, in, "bump_counter")); }
  int bump(CUlibrary in) { return bump(get(cuKernelGetFunction, get(cuLibraryGetKernel, in, "bump_counter"))); }

  CUmodule kept(CUmodule loaded) { return keep(loaded, cuModuleUnload); }
  CUlibrary load_library(const void* image) {
    return keep(get(cuLibraryLoadData, image, nullptr, nullptr, 0, nullptr, nullptr, 0), cuLibraryUnload);
  }

  std::vector<std::string> images_for_device() const {
    const bool is_sm_90 = attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) == 9;
    if (is_sm_90) return {"basic.fatbin", "basic.ptx", "basic.cubin"};
    return {"basic.fatbin", "basic.ptx"};
  }

  // Offsets and sizes, until the driver says that there are no more.
  using Layout = std::vector<std::pair<size_t, size_t>>;
  template <class Kernel>
  static Layout layout_of(CUresult (*param_info)(Kernel, size_t, size_t*, size_t*), Kernel of) {
    Layout layout;
    for (size_t offset = 0, size = 0;; layout.emplace_back(offset, size)) {
      const CUresult status = param_info(of, layout.size(), &offset, &size);
      if (status == CUDA_ERROR_INVALID_VALUE) return layout;
      ok(status);
    }
  }

  const Layout mixed_layout = {{0, 1}, {8, 8}, {16, 2}, {24, 24}, {48, 8}};
  const std::string fatbin = read_image("basic.fatbin");
};
using Libraries = Modules;

TEST_F(Modules, LoadFromEveryKindOfImageWhichTheyThenDoNotNeed) {
  for (const std::string& name : images_for_device()) {
    std::string image = read_image(name);
    CUmodule loaded = kept(get(cuModuleLoadData, image.data()));
    std::ranges::fill(image, '\0');
    EXPECT_EQ(bump(loaded), 8) << name;
  }
}

TEST_F(Modules, LoadFromAFatbinAndALibraryAlsoFromItsWrapper) {
  const FatbinWrapper wrapper{.fatbin = fatbin.data()};
  EXPECT_EQ(bump(kept(get(cuModuleLoadFatBinary, fatbin.data()))), 8);
  // NVIDIA's driver takes the wrapper for a library only.
  CUlibrary library = get(cuLibraryLoadData, &wrapper, nullptr, nullptr, 0, nullptr, nullptr, 0);
  EXPECT_EQ(bump(get(cuLibraryGetModule, library)), 8);
  ok(cuLibraryUnload(library));
}

TEST_F(Modules, LoadFromFilesByAbsoluteAndRelativePaths) {
  for (const std::string& name : images_for_device()) {
    EXPECT_EQ(bump(kept(get(cuModuleLoad, image_path(name).c_str()))), 8) << name;
    const InDirectory there(image_path(""));
    EXPECT_EQ(bump(kept(get(cuModuleLoad, name.c_str()))), 8) << name;
  }
}

TEST_F(Modules, BadImagesAndUnknownNamesAreRefused) {
  CUmodule loaded = nullptr;
  const CUresult status = cuModuleLoadData(&loaded, std::string(200, 'x').c_str());
  EXPECT_TRUE(status == CUDA_ERROR_INVALID_IMAGE || status == CUDA_ERROR_INVALID_PTX) << name_of(status);
  EXPECT_EQ(cuModuleLoadData(&loaded, nullptr), CUDA_ERROR_INVALID_VALUE);
  EXPECT_EQ(cuModuleLoadData(nullptr, fatbin.data()), CUDA_ERROR_INVALID_VALUE);
  EXPECT_EQ(cuModuleLoad(&loaded, image_path("absent.cubin").c_str()), CUDA_ERROR_FILE_NOT_FOUND);
  CUfunction function = nullptr;
  CUdeviceptr address = 0;
  EXPECT_EQ(cuModuleGetFunction(&function, basic, "absent"), CUDA_ERROR_NOT_FOUND);
  EXPECT_EQ(cuModuleGetGlobal(&address, nullptr, basic, "absent"), CUDA_ERROR_NOT_FOUND);
  EXPECT_EQ(bump(basic), 8);
}

TEST_F(Modules, EachInstanceHasItsOwnGlobals) {
  CUmodule second = get(cuModuleLoadData, fatbin.data());
  EXPECT_EQ(bump(basic), 8);
  EXPECT_EQ(bump(basic), 9);
  EXPECT_EQ(bump(second), 8);
  ok(cuModuleUnload(second));
  EXPECT_EQ(bump(kept(get(cuModuleLoadData, fatbin.data()))), 8);
  EXPECT_EQ(bump(basic), 10);
}

TEST_F(Modules, GlobalsAndConstantsCanBeReadAndWritten) {
  size_t size = 0;
  const CUdeviceptr table = get(cuModuleGetGlobal, &size, basic, "table");
  EXPECT_EQ(size, 4 * sizeof(int));
  EXPECT_EQ(fetch(table, 4), pattern(4, 1));
  store(table, pattern(4, 50));
  ok(launch(kernel("read_table"), {}, stream, data));
  EXPECT_EQ(fetch(data, 4), pattern(4, 50));

  const CUdeviceptr counter = get(cuModuleGetGlobal, nullptr, basic, "counter");
  ok(cuMemsetD32(counter, 41, 1));
  EXPECT_EQ(bump(basic), 42);
  EXPECT_EQ(fetch(counter, 1), Ints{42});
}

TEST_F(Modules, ListTheirFunctionsWhichKnowTheirNamesAndModule) {
  std::vector<CUfunction> functions(get(cuModuleGetFunctionCount, basic));
  ok(cuModuleEnumerateFunctions(functions.data(), functions.size(), basic));
  std::set<std::string> names;
  for (CUfunction function : functions) {
    const char* name = get(cuFuncGetName, function);
    names.insert(name);
    EXPECT_EQ(kernel(name), function) << name;
    EXPECT_EQ(get(cuFuncGetModule, function), basic) << name;
    EXPECT_EQ(get(cuFuncIsLoaded, function), CU_FUNCTION_LOADING_STATE_LOADED) << name;
  }
  EXPECT_EQ(names.size(), functions.size());
  EXPECT_TRUE(names.contains("nothing") && names.contains("sum_large"));
}

TEST_F(Modules, FunctionsKnowTheirParameters) {
  EXPECT_EQ(layout_of(cuFuncGetParamInfo, kernel("nothing")), Layout{});
  EXPECT_EQ(layout_of(cuFuncGetParamInfo, kernel("mixed")), mixed_layout);
  EXPECT_EQ(layout_of(cuFuncGetParamInfo, kernel("sum_large")), (Layout{{0, 32000}, {32000, 8}}));
}

TEST_F(Modules, FunctionsHaveAttributesOfWhichSomeCanBeSet) {
  CUfunction add = kernel("add");
  EXPECT_EQ(get(cuFuncGetAttribute, CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK, add), 1024);
  EXPECT_EQ(get(cuFuncGetAttribute, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, add), 0);
  EXPECT_GT(get(cuFuncGetAttribute, CU_FUNC_ATTRIBUTE_NUM_REGS, add), 0);
  ok(cuFuncSetAttribute(add, CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT, 50));
  EXPECT_EQ(get(cuFuncGetAttribute, CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT, add), 50);
  EXPECT_EQ(cuFuncSetCacheConfig(add, CU_FUNC_CACHE_PREFER_L1), CUDA_SUCCESS);
  EXPECT_EQ(cuFuncSetAttribute(add, CU_FUNC_ATTRIBUTE_NUM_REGS, 16), CUDA_ERROR_INVALID_VALUE);
  EXPECT_EQ(cuFuncSetAttribute(add, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, 16 * kMiB),
            CUDA_ERROR_INVALID_VALUE);
}

TEST_F(Libraries, LoadFromEveryKindOfImageWhichTheyThenDoNotNeed) {
  for (const std::string& name : images_for_device()) {
    std::string image = read_image(name);
    CUlibrary library = load_library(image.data());
    std::ranges::fill(image, '\0');
    EXPECT_EQ(bump(library), 8) << name;
  }
}

TEST_F(Libraries, LoadFromAWrappedImageThatIsPreserved) {
  const FatbinWrapper wrapper{.fatbin = fatbin.data()};
  CUlibraryOption option = CU_LIBRARY_BINARY_IS_PRESERVED;
  void* value = reinterpret_cast<void*>(1);
  CUlibrary library = get(cuLibraryLoadData, &wrapper, nullptr, nullptr, 0, &option, &value, 1);
  EXPECT_EQ(bump(library), 8);
  ok(cuLibraryUnload(library));
}

TEST_F(Libraries, LoadFromFilesByAbsoluteAndRelativePaths) {
  const InDirectory there(image_path(""));
  for (const std::string& path : {image_path("basic.ptx").string(), std::string("../kernels/basic.fatbin")}) {
    CUlibrary library = get(cuLibraryLoadFromFile, path.c_str(), nullptr, nullptr, 0, nullptr, nullptr, 0);
    EXPECT_EQ(bump(keep(library, cuLibraryUnload)), 8) << path;
  }
  CUlibrary absent = nullptr;
  EXPECT_NE(cuLibraryLoadFromFile(&absent, "absent.cubin", nullptr, nullptr, 0, nullptr, nullptr, 0), CUDA_SUCCESS);
}

TEST_F(Libraries, NeedNoContextAndOutliveThoseThatUseThem) {
  ok(cuCtxSetCurrent(nullptr));
  CUlibrary library = load_library(fatbin.data());
  CUkernel nothing = get(cuLibraryGetKernel, library, "nothing");
  CUcontext passing = get(cuCtxCreate, nullptr, 0, device);
  ok(launch(get(cuKernelGetFunction, nothing), {}, nullptr));
  ok(cuCtxSynchronize());
  ok(cuCtxDestroy(passing));
  ok(cuCtxSetCurrent(context));
  ok(launch(get(cuKernelGetFunction, nothing), {}, stream));
  EXPECT_EQ(bump(library), 8);
}

TEST_F(Libraries, ShareGlobalsWithTheirModuleAndNotWithEachOther) {
  CUlibrary library = load_library(fatbin.data());
  size_t size = 0;
  const CUdeviceptr counter = get(cuLibraryGetGlobal, &size, library, "counter");
  EXPECT_EQ(size, sizeof(int));
  store(counter, Ints{20});
  CUmodule its_module = get(cuLibraryGetModule, library);
  EXPECT_EQ(get(cuModuleGetGlobal, nullptr, its_module, "counter"), counter);
  EXPECT_EQ(bump(library), 21);
  EXPECT_EQ(bump(its_module), 22);
  EXPECT_EQ(bump(load_library(fatbin.data())), 8);
  EXPECT_EQ(cuModuleUnload(its_module), CUDA_ERROR_NOT_PERMITTED);
}

TEST_F(Libraries, ListTheirKernelsAndRefuseUnknownNames) {
  CUlibrary library = load_library(fatbin.data());
  std::vector<CUkernel> kernels(get(cuLibraryGetKernelCount, library));
  EXPECT_EQ(kernels.size(), get(cuModuleGetFunctionCount, basic));
  ok(cuLibraryEnumerateKernels(kernels.data(), kernels.size(), library));
  for (CUkernel each : kernels) {
    EXPECT_EQ(get(cuLibraryGetKernel, library, get(cuKernelGetName, each)), each);
    EXPECT_EQ(get(cuKernelGetLibrary, each), library);
  }
  CUkernel absent = nullptr;
  CUdeviceptr address = 0;
  EXPECT_EQ(cuLibraryGetKernel(&absent, library, "absent"), CUDA_ERROR_NOT_FOUND);
  EXPECT_EQ(cuLibraryGetGlobal(&address, nullptr, library, "absent"), CUDA_ERROR_NOT_FOUND);
}

TEST_F(Libraries, KernelsKnowTheirParametersAndPassAttributesToTheirFunctions) {
  CUkernel mixed = get(cuLibraryGetKernel, load_library(fatbin.data()), "mixed");
  EXPECT_EQ(layout_of(cuKernelGetParamInfo, mixed), mixed_layout);
  constexpr CUfunction_attribute kMostShared = CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
  ok(cuKernelSetAttribute(kMostShared, 60000, mixed, device));
  EXPECT_EQ(get(cuKernelGetAttribute, kMostShared, mixed, device), 60000);
  EXPECT_EQ(get(cuFuncGetAttribute, kMostShared, get(cuKernelGetFunction, mixed)), 60000);
  EXPECT_EQ(cuKernelSetCacheConfig(mixed, CU_FUNC_CACHE_PREFER_L1, device), CUDA_SUCCESS);
}

}  // namespace
}  // namespace calrun::test::cuda
