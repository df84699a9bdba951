#include "tests/level_zero/api/fixture.h"

namespace calrun::test::ze {
namespace {

using Pixel = std::array<float, 4>;
using Pixels = std::vector<Pixel>;

struct Images : ZeTest {
  static constexpr uint32_t kWidth = 8;
  static constexpr uint32_t kHeight = 4;
  static constexpr uint32_t kPixels = kWidth * kHeight;

  void SetUp() override {
    if (get<ze_device_image_properties_t>(zeDeviceGetImageProperties, device).maxImageDims2D == 0)
      GTEST_SKIP() << "no images";
    image = make_image(flat());
  }

  static ze_image_desc_t flat() {
    auto description = blank<ze_image_desc_t>();
    description.flags = ZE_IMAGE_FLAG_KERNEL_WRITE;
    description.type = ZE_IMAGE_TYPE_2D;
    description.format = {ZE_IMAGE_FORMAT_LAYOUT_32_32_32_32, ZE_IMAGE_FORMAT_TYPE_FLOAT, ZE_IMAGE_FORMAT_SWIZZLE_R,
                          ZE_IMAGE_FORMAT_SWIZZLE_G,          ZE_IMAGE_FORMAT_SWIZZLE_B,  ZE_IMAGE_FORMAT_SWIZZLE_A};
    description.width = kWidth;
    description.height = kHeight;
    description.depth = 1;
    return description;
  }
  static Pixels picture(float blue, uint32_t count = kPixels) {
    Pixels pixels(count);
    for (float red = 0; Pixel & pixel : pixels) pixel = {red++, 1, blue, 1};
    return pixels;
  }

  ze_image_handle_t make_image(const ze_image_desc_t& description) {
    return keep(get<ze_image_handle_t>(zeImageCreate, context, device, &description), zeImageDestroy);
  }
  // These append a barrier too.
  void upload(ze_image_handle_t to, const void* from, const ze_image_region_t* region = nullptr) const {
    ok(zeCommandListAppendImageCopyFromMemory(list, to, from, region, nullptr, 0, nullptr));
    append_barrier(list);
  }
  void download(void* to, ze_image_handle_t from, const ze_image_region_t* region = nullptr) const {
    ok(zeCommandListAppendImageCopyToMemory(list, to, from, region, nullptr, 0, nullptr));
    append_barrier(list);
  }
  // Runs the list first.
  Pixels pixels_of(ze_image_handle_t from) const {
    Pixels pixels(kPixels);
    append_barrier(list);
    download(pixels.data(), from);
    run();
    return pixels;
  }
  ze_kernel_handle_t image_kernel(const char* name) {
    ze_kernel_handle_t made = make_kernel(module("images.spv"), name);
    ok(zeKernelSetGroupSize(made, kWidth, kHeight, 1));
    return made;
  }

  ze_image_handle_t image = nullptr;
  Pixels first = picture(1);
};

TEST_F(Images, GoToAndFromEachKindOfMemory) {
  for (const Kind kind : kAllKinds) {
    const Pixels pixels = picture(static_cast<float>(kind));
    auto* result = allocate<Pixel>(kind, kPixels);
    upload(image, allocate_with(kind, pixels));
    download(result, image);
    run();
    EXPECT_EQ(contents(kind, result, kPixels), pixels) << name_of(kind);
  }
}

TEST_F(Images, OfEachShapeAndPixelSizeMoveExactlyTheirBytes) {
  for (const auto& [type, height, depth] :
       {std::tuple{ZE_IMAGE_TYPE_1D, 1U, 1U}, {ZE_IMAGE_TYPE_2D, 5U, 1U}, {ZE_IMAGE_TYPE_3D, 5U, 3U}}) {
    for (const auto& [layout, pixel_size] :
         {std::pair{ZE_IMAGE_FORMAT_LAYOUT_8_8_8_8, 4U}, {ZE_IMAGE_FORMAT_LAYOUT_16_16_16_16, 8U}}) {
      auto description = flat();
      description.type = type;
      description.format.layout = layout;
      description.format.type = ZE_IMAGE_FORMAT_TYPE_UINT;
      description.height = height;
      description.depth = depth;
      ze_image_handle_t shaped = make_image(description);
      Bytes source = noise(kWidth * height * depth * pixel_size);
      Bytes result(source.size() + 16);
      upload(shaped, source.data());
      download(result.data(), shaped);
      run();
      source.resize(result.size());
      EXPECT_TRUE(same(result, source)) << "type " << type << ", layout " << layout;
    }
  }
}

TEST_F(Images, ARegionIsPackedInMemoryAndLeavesTheRestOfTheImage) {
  const ze_image_region_t region = {2, 1, 0, 3, 2, 1};
  const Pixels patch = picture(2, 6);
  Pixels read_back(patch.size());
  upload(image, first.data());
  upload(image, patch.data(), &region);
  download(read_back.data(), image, &region);
  Pixels expected = first;
  for (uint32_t row = 0; row < 2; ++row) std::copy_n(&patch[row * 3], 3, &expected[(row + 1) * kWidth + 2]);
  EXPECT_EQ(pixels_of(image), expected);
  EXPECT_EQ(read_back, patch);
}

TEST_F(Images, PitchedCopiesLeaveTheGapsInOrdinaryMemory) {
  if (!has_extension(driver, ZE_IMAGE_COPY_EXT_NAME)) GTEST_SKIP() << "no " ZE_IMAGE_COPY_EXT_NAME;
  const ze_image_region_t region = {2, 1, 0, 3, 2, 1};
  Pixels result = picture(2, 8);
  Pixels expected = result;
  ok(zeCommandListAppendImageCopyFromMemoryExt(list, image, first.data(), &region, 7 * sizeof(Pixel), 0, nullptr, 0,
                                               nullptr));
  append_barrier(list);
  ok(zeCommandListAppendImageCopyToMemoryExt(list, result.data(), image, &region, 5 * sizeof(Pixel), 0, nullptr, 0,
                                             nullptr));
  run();
  for (uint32_t row = 0; row < 2; ++row) std::copy_n(&first[row * 7], 3, &expected[row * 5]);
  EXPECT_EQ(result, expected);
}

TEST_F(Images, AreCopiedWholeAndByRegion) {
  ze_image_handle_t copy = make_image(flat());
  const ze_image_region_t top = {0, 0, 0, kWidth, 1, 1};
  const ze_image_region_t bottom = {0, kHeight - 1, 0, kWidth, 1, 1};
  upload(image, first.data());
  ok(zeCommandListAppendImageCopy(list, copy, image, nullptr, 0, nullptr));
  EXPECT_EQ(pixels_of(copy), first);
  ok(zeCommandListAppendImageCopyRegion(list, copy, image, &bottom, &top, nullptr, 0, nullptr));
  std::copy_n(first.begin(), kWidth, first.end() - kWidth);
  EXPECT_EQ(pixels_of(copy), first);
}

TEST_F(Images, AListRecordedOnceCarriesNewPixelsInEachExecution) {
  Pixels result(kPixels);
  upload(image, first.data());
  download(result.data(), image);
  ok(zeCommandListClose(list));
  for (int round = 0; round < 5; ++round) {
    for (Pixel& pixel : first) pixel[1] += 1;
    execute(queue, list);
    wait_for(queue);
    EXPECT_EQ(result, first);
  }
}

TEST_F(Images, AKernelPaintsOneAndEvictionKeepsIt) {
  const Pixel colour = {0.25F, 0.5F, 0.75F, 1};
  ze_kernel_handle_t paint = image_kernel("paint");
  set_arguments(paint, image, colour);
  ok(zeContextMakeImageResident(context, device, image));
  append_launch(list, paint, kOneGroup);
  run();
  ok(zeContextEvictImage(context, device, image));
  EXPECT_EQ(pixels_of(image), Pixels(kPixels, colour));
}

TEST_F(Images, AKernelReadsOneThroughASampler) {
  const auto format = flat();
  EXPECT_TRUE(get<ze_image_properties_t>(zeImageGetProperties, device, &format).samplerFilterFlags != 0);
  auto description = blank<ze_sampler_desc_t>();
  description.addressMode = ZE_SAMPLER_ADDRESS_MODE_CLAMP;
  description.filterMode = ZE_SAMPLER_FILTER_MODE_NEAREST;
  auto* sampler = keep(get<ze_sampler_handle_t>(zeSamplerCreate, context, device, &description), zeSamplerDestroy);
  auto* seen = allocate<Pixel>(Kind::kDevice, kPixels);
  ze_kernel_handle_t sample = image_kernel("sample");
  set_arguments(sample, image, sampler, seen);
  upload(image, first.data());
  append_launch(list, sample, kOneGroup);
  run();
  EXPECT_EQ(fetch(seen, kPixels), first);
}

}  // namespace
}  // namespace calrun::test::ze
