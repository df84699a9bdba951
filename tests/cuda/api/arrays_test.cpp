#include <algorithm>
#include <numeric>

#include "tests/cuda/api/boxes.h"
#include "tests/cuda/api/fixture.h"

namespace calrun::test::cuda {
namespace {

struct Arrays : CudaTest {
  using Floats = std::vector<float>;

  Arrays() { std::iota(texels.begin(), texels.end(), 0.5F); }

  CUarray make_array(size_t width, size_t height = 0, size_t depth = 0, unsigned flags = 0) {
    const CUDA_ARRAY3D_DESCRIPTOR descriptor = {width, height, depth, CU_AD_FORMAT_FLOAT, 1, flags};
    return keep(get(cuArray3DCreate, &descriptor), cuArrayDestroy);
  }

  static void copy(const Side& to, const Side& from, const Box& box = {kRow, kHeight}) {
    const CUDA_MEMCPY3D description = describe_3d(to, from, box);
    ok(cuMemcpy3D(&description));
  }

  CUarray filled(CUarray array) {
    copy(array_side(array), host_side(texels.data(), kPacked));
    return array;
  }

  static Floats contents_of(CUarray array) {
    Floats out(kWidth * kHeight);
    copy(host_side(out.data(), kPacked), array_side(array));
    return out;
  }

  static CUDA_RESOURCE_DESC resource_of(CUarray array) {
    CUDA_RESOURCE_DESC resource{};
    resource.resType = CU_RESOURCE_TYPE_ARRAY;
    resource.res.array.hArray = array;
    return resource;
  }

  CUtexObject make_texture(const CUDA_RESOURCE_DESC& resource, const CUDA_RESOURCE_VIEW_DESC* view = nullptr) {
    CUDA_TEXTURE_DESC sampling{};
    for (CUaddress_mode& mode : sampling.addressMode) mode = CU_TR_ADDRESS_MODE_CLAMP;
    return keep(get(cuTexObjectCreate, &resource, &sampling, view), cuTexObjectDestroy);
  }

  Floats sample_2d(CUtexObject texture) {
    const CUdeviceptr out = allocate(kRow * kHeight);
    ok(launch(kernel("read_texture_2d"), kEveryTexel, stream, texture, out, kWidth, kHeight));
    return fetch<float>(out, texels.size());
  }

  static constexpr int kWidth = 16;
  static constexpr int kHeight = 8;
  static constexpr size_t kRow = kWidth * sizeof(float);
  static constexpr Placement kPacked = {kRow, kHeight};
  static constexpr Shape kEveryTexel = {.block = {kWidth, kHeight, 1}};
  Floats texels = Floats(kWidth * kHeight);
};
using Textures = Arrays;

struct TensorMaps : CudaTest {
  void SetUp() override {
    if (attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) < 9) GTEST_SKIP() << "needs compute capability 9";
  }

  CUresult encode(CUdeviceptr tensor, unsigned rank = 2) {
    return cuTensorMapEncodeTiled(&map, CU_TENSOR_MAP_DATA_TYPE_FLOAT32, rank, pointer_to(tensor), sizes.data(),
                                  &stride, box.data(), steps.data(), CU_TENSOR_MAP_INTERLEAVE_NONE,
                                  CU_TENSOR_MAP_SWIZZLE_NONE, CU_TENSOR_MAP_L2_PROMOTION_NONE,
                                  CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  }

  std::vector<cuuint64_t> words() const { return {std::begin(map.opaque), std::end(map.opaque)}; }

  CUtensorMap map{};
  std::array<cuuint64_t, 2> sizes = {64, 64};
  cuuint64_t stride = 256;
  std::array<cuuint32_t, 2> box = {16, 16};
  std::array<cuuint32_t, 2> steps = {1, 1};
  CUdeviceptr matrix = allocate(64 * 256);
};

TEST_F(Arrays, KnowTheirDescriptorsAndRefuseBadOnes) {
  CUDA_ARRAY_DESCRIPTOR flat = {20, 10, CU_AD_FORMAT_UNSIGNED_INT16, 2};
  const auto found = get(cuArrayGetDescriptor, keep(get(cuArrayCreate, &flat), cuArrayDestroy));
  EXPECT_EQ(std::tie(found.Width, found.Height, found.Format, found.NumChannels),
            std::tie(flat.Width, flat.Height, flat.Format, flat.NumChannels));
  const auto deep = get(cuArray3DGetDescriptor, make_array(4, 5, 6, CUDA_ARRAY3D_LAYERED));
  EXPECT_EQ((std::array<size_t, 4>{deep.Width, deep.Height, deep.Depth, deep.Flags}),
            (std::array<size_t, 4>{4, 5, 6, CUDA_ARRAY3D_LAYERED}));
  CUarray refused = nullptr;
  flat.NumChannels = 5;
  EXPECT_EQ(cuArrayCreate(&refused, &flat), CUDA_ERROR_INVALID_VALUE);
  flat = {0, 10, CU_AD_FORMAT_FLOAT, 1};
  EXPECT_EQ(cuArrayCreate(&refused, &flat), CUDA_ERROR_INVALID_VALUE);
}

TEST_F(Arrays, RunsGoToAndFromTheHostTheDeviceAndOtherArrays) {
  CUarray first = make_array(kCount);
  CUarray second = make_array(kCount);
  ok(cuMemcpyHtoA(first, 0, pattern(kCount, 200).data(), kSize));
  ok(cuMemcpyDtoA(first, 8, data + 20, 8));
  ok(cuMemcpyAtoA(second, 40, first, 4, 16));
  Ints out(4);
  ok(cuMemcpyAtoH(out.data(), second, 40, 16));
  EXPECT_EQ(out, (Ints{201, 5, 6, 204}));
  ok(cuMemcpyAtoD(data, second, 44, 12));
  EXPECT_EQ(fetch(data, 4), (Ints{5, 6, 204, 3}));
  EXPECT_EQ(cuMemcpyHtoA(first, 4, pattern(kCount).data(), kSize), CUDA_ERROR_INVALID_VALUE);
}

TEST_F(Arrays, RunsGoInAStreamWithEachKindOfHostMemory) {
  for (const HostKind kind : kHostKinds) {
    CUarray array = make_array(kCount);
    int* host = host_memory(kind, 2 * kCount);
    std::iota(host, host + kCount, 7);
    ok(cuMemcpyHtoAAsync(array, 0, host, kSize, stream));
    ok(cuMemcpyAtoHAsync(host + kCount, array, 0, kSize, stream));
    ok(cuStreamSynchronize(stream));
    EXPECT_EQ(ints_at(host + kCount), pattern(kCount, 7));
  }
}

TEST_F(Arrays, ARectangleGoesToItsPlace) {
  CUarray array = filled(make_array(kWidth, kHeight));
  const CUDA_MEMCPY2D patch =
      describe_2d(array_side(array, {.x = 8, .y = 3}), host_side(texels.data(), {kRow}), {12, 2});
  ok(cuMemcpy2D(&patch));
  Floats expected = texels;
  for (int row = 0; row < 2; ++row) std::copy_n(&texels[row * kWidth], 3, &expected[(row + 3) * kWidth + 2]);
  EXPECT_EQ(contents_of(array), expected);
}

TEST_F(Arrays, AVolumeGoesThroughTwoArraysAndTheDevice) {
  const Placement whole = {kRow, 6};
  const Placement inside = {kRow, 6, 8, 1, 2};
  const Box part = {20, 3, 2};
  const Bytes source = noise(kRow * 6 * 5, 1);
  const Bytes before = noise(source.size(), 2);
  CUarray first = make_array(kWidth, 6, 5);
  CUarray second = make_array(kWidth, 6, 5);
  const CUdeviceptr out = upload(before);
  copy(array_side(first), host_side(source.data(), whole), {kRow, 6, 5});
  copy(array_side(second, {.x = 4, .z = 1}), array_side(first, inside), part);
  copy(device_side(out, whole), array_side(second, {.x = 4, .z = 1}), part);
  EXPECT_EQ(fetch<uint8_t>(out, before.size()), with_box(before, whole, source, inside, part));
}

TEST_F(Arrays, ABatchCountsInElements) {
  CUarray array = make_array(kWidth, kHeight);
  CUDA_MEMCPY3D_BATCH_OP operation{};
  operation.src.type = CU_MEMCPY_OPERAND_TYPE_POINTER;
  operation.src.op.ptr.ptr = address_of(texels.data());
  operation.dst.type = CU_MEMCPY_OPERAND_TYPE_ARRAY;
  operation.dst.op.array.array = array;
  operation.extent = {kWidth, kHeight, 1};
  operation.srcAccessOrder = CU_MEMCPY_SRC_ACCESS_ORDER_STREAM;
  ok(cuMemcpy3DBatchAsync(1, &operation, 0, stream));
  EXPECT_EQ(contents_of(array), texels);
}

TEST_F(Arrays, EachMipmapLevelIsAnArrayOfHalfTheSize) {
  const CUDA_ARRAY3D_DESCRIPTOR descriptor = {2 * kWidth, 2 * kHeight, 0, CU_AD_FORMAT_FLOAT, 1, 0};
  CUmipmappedArray mipmap = keep(get(cuMipmappedArrayCreate, &descriptor, 3), cuMipmappedArrayDestroy);
  for (unsigned level = 0; level < 3; ++level) {
    const auto found = get(cuArray3DGetDescriptor, get(cuMipmappedArrayGetLevel, mipmap, level));
    EXPECT_EQ(std::pair(found.Width, found.Height), std::pair(descriptor.Width >> level, descriptor.Height >> level));
  }
  filled(get(cuMipmappedArrayGetLevel, mipmap, 1));
  EXPECT_EQ(contents_of(get(cuMipmappedArrayGetLevel, mipmap, 1)), texels);
  CUarray absent = nullptr;
  EXPECT_EQ(cuMipmappedArrayGetLevel(&absent, mipmap, 4), CUDA_ERROR_INVALID_VALUE);
}

TEST_F(Textures, ReadLinearMemory) {
  CUDA_RESOURCE_DESC resource{};
  resource.resType = CU_RESOURCE_TYPE_LINEAR;
  resource.res.linear = {upload(texels), CU_AD_FORMAT_FLOAT, 1, kRow * kHeight};
  const CUtexObject texture = make_texture(resource);
  const CUdeviceptr out = allocate(kRow * kHeight);
  ok(launch(kernel("read_texture"), threads(texels.size()), stream, texture, out, kWidth * kHeight));
  EXPECT_EQ(fetch<float>(out, texels.size()), texels);
  EXPECT_EQ(get(cuTexObjectGetResourceDesc, texture).res.linear.devPtr, resource.res.linear.devPtr);
}

TEST_F(Textures, ReadPitchedMemory) {
  size_t pitch = 0;
  const CUdeviceptr rows = keep(get(cuMemAllocPitch, &pitch, kRow, kHeight, 4), cuMemFree);
  copy(device_side(rows, {pitch, kHeight}), host_side(texels.data(), kPacked));
  CUDA_RESOURCE_DESC resource{};
  resource.resType = CU_RESOURCE_TYPE_PITCH2D;
  resource.res.pitch2D = {rows, CU_AD_FORMAT_FLOAT, 1, kWidth, kHeight, pitch};
  EXPECT_EQ(sample_2d(make_texture(resource)), texels);
}

TEST_F(Textures, ReadArraysAndKnowTheirDescriptions) {
  CUarray array = filled(make_array(kWidth, kHeight));
  CUDA_RESOURCE_VIEW_DESC view{};
  view.format = CU_RES_VIEW_FORMAT_FLOAT_1X32;
  view.width = kWidth;
  view.height = kHeight;
  const CUtexObject texture = make_texture(resource_of(array), &view);
  EXPECT_EQ(sample_2d(texture), texels);
  EXPECT_EQ(get(cuTexObjectGetResourceDesc, texture).res.array.hArray, array);
  EXPECT_EQ(get(cuTexObjectGetTextureDesc, texture).addressMode[1], CU_TR_ADDRESS_MODE_CLAMP);
  EXPECT_EQ(get(cuTexObjectGetResourceViewDesc, texture).width, kWidth);
}

TEST_F(Textures, ReadTheFirstLevelOfAMipmap) {
  const CUDA_ARRAY3D_DESCRIPTOR descriptor = {kWidth, kHeight, 0, CU_AD_FORMAT_FLOAT, 1, 0};
  CUDA_RESOURCE_DESC resource{};
  resource.resType = CU_RESOURCE_TYPE_MIPMAPPED_ARRAY;
  CUmipmappedArray mipmap = keep(get(cuMipmappedArrayCreate, &descriptor, 2), cuMipmappedArrayDestroy);
  resource.res.mipmap.hMipmappedArray = mipmap;
  // Mipmaps take normalised coordinates, and the kernel's are not: with one value everywhere, that does not matter.
  std::ranges::fill(texels, 3.0F);
  filled(get(cuMipmappedArrayGetLevel, mipmap, 0));
  CUDA_TEXTURE_DESC sampling{};
  sampling.flags = CU_TRSF_NORMALIZED_COORDINATES;
  const CUtexObject texture = keep(get(cuTexObjectCreate, &resource, &sampling, nullptr), cuTexObjectDestroy);
  EXPECT_EQ(sample_2d(texture), texels);
  EXPECT_EQ(get(cuTexObjectGetResourceDesc, texture).res.mipmap.hMipmappedArray, mipmap);
}

TEST_F(Textures, ASurfaceWritesToItsArray) {
  CUarray array = filled(make_array(kWidth, kHeight, 0, CUDA_ARRAY3D_SURFACE_LDST));
  const CUDA_RESOURCE_DESC resource = resource_of(array);
  const CUsurfObject surface = keep(get(cuSurfObjectCreate, &resource), cuSurfObjectDestroy);
  ok(launch(kernel("write_surface"), kEveryTexel, stream, surface, 2.5F, kWidth, kHeight));
  EXPECT_EQ(contents_of(array), Floats(texels.size(), 2.5F));
  EXPECT_EQ(get(cuSurfObjectGetResourceDesc, surface).res.array.hArray, array);
}

TEST_F(TensorMaps, DependOnTheBoxAndTheAddress) {
  const auto blank = words();
  ok(encode(matrix));
  const auto first = words();
  EXPECT_NE(first, blank);
  ok(cuTensorMapReplaceAddress(&map, pointer_to(allocate(64 * 256))));
  EXPECT_NE(words(), first);
  box[1] = 8;
  ok(encode(matrix));
  EXPECT_NE(words(), first);
}

TEST_F(TensorMaps, BadRanksAlignmentsAndBoxesAreRefused) {
  EXPECT_EQ(encode(matrix, 0), CUDA_ERROR_INVALID_VALUE);
  EXPECT_EQ(encode(matrix + 4), CUDA_ERROR_INVALID_VALUE);
  stride = 260;
  EXPECT_EQ(encode(matrix), CUDA_ERROR_INVALID_VALUE);
  stride = 256;
  box[1] = 257;
  EXPECT_EQ(encode(matrix), CUDA_ERROR_INVALID_VALUE);
}

}  // namespace
}  // namespace calrun::test::cuda
