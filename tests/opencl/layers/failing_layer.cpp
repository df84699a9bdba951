// Under this layer the second launch runs out of resources.

#include <atomic>

#include "tests/opencl/layers/layer.h"

void install_layer(cl_icd_dispatch& own) {
  own.clEnqueueNDRangeKernel = [](auto... arguments) {
    static std::atomic<int> launches{0};
    return ++launches == 2 ? CL_OUT_OF_RESOURCES : below->clEnqueueNDRangeKernel(arguments...);
  };
}
