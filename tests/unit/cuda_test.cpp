#include <elf.h>
#include <gtest/gtest.h>

#include <filesystem>
#include <fstream>

#include "daemon/cuda/code_traits.h"
#include "protocol/cuda/image.h"

namespace calrun {
namespace {

std::string kernel_image(const std::string& name) {
  std::ifstream file(std::filesystem::read_symlink("/proc/self/exe").parent_path() / "kernels" / name);
  return {std::istreambuf_iterator<char>(file), {}};
}

worker::CodeTraits traits_in(const std::string& image, int architecture) {
  return worker::cuda::traits_of(std::as_bytes(std::span(image)), {architecture});
}

TEST(CudaImages, TheSizeOfEachKindIsThatOfItsFile) {
  for (const char* name : {"basic.fatbin", "basic.cubin", "managed.cubin", "printing_zstd.fatbin"}) {
    const std::string image = kernel_image(name);
    EXPECT_EQ(cuda::image_size(image.data()), image.size()) << name;
  }
  const std::string ptx = kernel_image("basic.ptx");
  EXPECT_EQ(cuda::image_size(ptx.c_str()), ptx.size() + 1);
}

TEST(CudaImages, EveryTruncationIsNoticed) {
  for (const std::string& image : {kernel_image("basic.fatbin"), kernel_image("basic.cubin"), std::string("ptx")}) {
    for (size_t size = 8; size < image.size(); size += 7) EXPECT_FALSE(cuda::image_size(image.data(), size)) << size;
  }
  EXPECT_FALSE(cuda::image_size("no end", 6));
}

TEST(CudaImages, AnOffsetThatWrapsAroundIsNoticed) {
  std::string image = kernel_image("basic.cubin");
  reinterpret_cast<Elf64_Ehdr*>(image.data())->e_shoff = UINT64_MAX - 8;
  EXPECT_FALSE(cuda::image_size(image.data(), image.size()));
}

TEST(CudaImages, OnlyCodeThatPrintsOrAssertsIsTakenToAlsoWhenOnlyItsPtxFits) {
  for (const int architecture : {9, 99}) {
    for (const char* name : {"printing.fatbin", "printing_zstd.fatbin", "printing_lz4.fatbin"}) {
      const auto traits = traits_in(kernel_image(name), architecture);
      EXPECT_TRUE(traits.may_print && !traits.may_assert) << name;
    }
    const auto asserting = traits_in(kernel_image("asserting.fatbin"), architecture);
    EXPECT_TRUE(asserting.may_assert && !asserting.may_print);
    EXPECT_FALSE(traits_in(kernel_image("basic.fatbin"), architecture).may_print);
  }
}

TEST(CudaImages, EmptyCodeNeitherPrintsNorAsserts) {
  const auto traits = worker::cuda::traits_of({}, {9});
  EXPECT_FALSE(traits.may_print || traits.may_assert);
}

}  // namespace
}  // namespace calrun
