#include <array>

#include "tests/opencl/api/fixture.h"

namespace calrun::test {
namespace {

struct Images : ApiTest {
  using Triple = std::array<size_t, 3>;

  // Three by two pixels of one int each.
  cl_mem make_image(cl_mem_flags flags, void* pixels, size_t row_pitch) {
    const cl_image_format format{CL_RGBA, CL_UNSIGNED_INT8};
    cl_image_desc description{};
    description.image_type = CL_MEM_OBJECT_IMAGE2D;
    description.image_width = 3;
    description.image_height = 2;
    description.image_row_pitch = row_pitch;
    cl_int status = CL_SUCCESS;
    cl_mem image = clCreateImage(context, flags, &format, &description, pixels, &status);
    ok(status);
    return keep(image, clReleaseMemObject);
  }

  const Triple corner{};
  const Triple whole{3, 2, 1};
  std::vector<int> host = pattern(8);
};

TEST_F(Images, PitchedHostMemoryKeepsItsGaps) {
  cl_mem image = make_image(CL_MEM_READ_WRITE, nullptr, 0);
  ok(clEnqueueWriteImage(queue, image, CL_FALSE, corner.data(), whole.data(), 16, 0, host.data(), 0, nullptr, nullptr));
  std::vector<int> back(10, -1);
  ok(clEnqueueReadImage(queue, image, CL_TRUE, corner.data(), whole.data(), 20, 0, back.data(), 0, nullptr, nullptr));
  EXPECT_EQ(back, (std::vector{0, 1, 2, -1, -1, 4, 5, 6, -1, -1}));
  const Triple beyond{4, 2, 1};
  EXPECT_EQ(
      clEnqueueReadImage(queue, image, CL_TRUE, corner.data(), beyond.data(), 0, 0, back.data(), 0, nullptr, nullptr),
      CL_INVALID_VALUE);
}

TEST_F(Images, AKernelSamplesOne) {
  const char* source = R"(kernel void look(read_only image2d_t image, sampler_t sampler, global int* out) {
    out[0] = read_imageui(image, sampler, (int2)(9, 1)).x; })";
  cl_sampler sampler =
      keep(clCreateSampler(context, CL_FALSE, CL_ADDRESS_CLAMP_TO_EDGE, CL_FILTER_NEAREST, nullptr), clReleaseSampler);
  cl_mem out = make_buffer(4);
  // With options, a driver need not keep the signature that calrun tells the arguments apart by.
  cl_kernel look = make_kernel("look", source, "-DUNUSED");
  set_arguments(look, make_image(CL_MEM_COPY_HOST_PTR, host.data(), 0), sampler, out);
  ok(launch(look, 1));
  EXPECT_EQ(read(out, 1)[0], 5);
}

using ForwardedImages = Images;

TEST_F(ForwardedImages, OneIsRefusedWhereTheDriverWillNotSayThatTheArgumentTakesIt) {
  cl_kernel look = make_kernel_without_argument_info("look", "kernel void look(read_only image2d_t image) {}");
  cl_mem image = make_image(CL_MEM_READ_WRITE, nullptr, 0);
  EXPECT_EQ(clSetKernelArg(look, 0, sizeof(cl_mem), &image), CL_INVALID_ARG_VALUE);
}

TEST_F(Images, AMapOfTheApplicationsOwnMemoryPointsIntoIt) {
  cl_mem image = make_image(CL_MEM_USE_HOST_PTR, host.data(), 16);
  const cl_uint4 colour{{9, 0, 0, 0}};
  const Triple origin{1, 1, 0};
  const Triple one{1, 1, 1};
  ok(clEnqueueFillImage(queue, image, &colour, origin.data(), one.data(), 0, nullptr, nullptr));
  size_t row_pitch = 0;
  void* mapped = clEnqueueMapImage(queue, image, CL_TRUE, CL_MAP_READ, origin.data(), one.data(), &row_pitch, nullptr,
                                   0, nullptr, nullptr, nullptr);
  EXPECT_EQ(mapped, &host[5]);
  EXPECT_EQ(row_pitch, 16U);
  EXPECT_EQ(host, (std::vector{0, 1, 2, 3, 4, 9, 6, 7}));
  ok(clEnqueueUnmapMemObject(queue, image, mapped, 0, nullptr, nullptr));
  ok(clFinish(queue));
}

TEST_F(Images, ASamplersTypeMayBeATypedef) {
  if (is_pocl()) GTEST_SKIP() << "PoCL takes it for a buffer, and aborts";
  const cl_image_format format{CL_RGBA, CL_UNSIGNED_INT32};
  std::array<cl_uint, 4> pixel = {9};
  cl_mem one =
      keep(clCreateImage2D(context, CL_MEM_READ_ONLY | CL_MEM_COPY_HOST_PTR, &format, 1, 1, 0, pixel.data(), nullptr),
           clReleaseMemObject);
  cl_sampler sampler =
      keep(clCreateSampler(context, CL_FALSE, CL_ADDRESS_CLAMP_TO_EDGE, CL_FILTER_NEAREST, nullptr), clReleaseSampler);
  cl_kernel look = make_kernel("look", R"(typedef sampler_t Sampler; typedef long Wide;
      kernel void look(global int* out, read_only image2d_t image, Sampler sampler, Wide more) {
        *out = read_imageui(image, sampler, (int2)(5, 5)).x + more;
      })");
  cl_mem out = make_buffer(sizeof(int));
  set_arguments(look, out, one, sampler, cl_long{100});
  ok(launch(look, 1));
  EXPECT_EQ(read(out, 1), std::vector{109});
}

}  // namespace
}  // namespace calrun::test
