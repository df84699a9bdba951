#pragma once

#include "tests/level_zero/driver/copies.h"
#include "tests/level_zero/driver/opencl.h"

namespace calrun::ze_test {

struct Image : ObjectWith<ze_image_handle_t> {
  std::shared_ptr<Context> context;
  ze_image_desc_t desc{};
  size_t pixel_size = 0;
  // In pixels. The layers of an array take the first free axis.
  Extent extent{};
  std::optional<Charge> charge;
  std::optional<Pages> pixels;
  Shared<cl_mem> wrapper;

  // OpenCL's view of the same pixels.
  cl_mem for_kernels();
};

struct Sampler : ObjectWith<ze_sampler_handle_t> {
  std::shared_ptr<Context> context;
  ze_sampler_desc_t desc{};
  Shared<cl_sampler> wrapper;

  cl_sampler for_kernels();
};

}  // namespace calrun::ze_test
