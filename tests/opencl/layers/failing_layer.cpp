// Under this layer the second launch runs out of resources, and so does every buffer of 777 bytes.

#include <atomic>

#include "tests/opencl/layers/layer.h"

void install_layer(cl_icd_dispatch& own) {
  own.clEnqueueNDRangeKernel = [](auto... arguments) {
    static std::atomic<int> launches{0};
    return ++launches == 2 ? CL_OUT_OF_RESOURCES : below->clEnqueueNDRangeKernel(arguments...);
  };
  own.clCreateBuffer = [](cl_context context, cl_mem_flags flags, size_t size, void* host, cl_int* status) -> cl_mem {
    if (size != 777) return below->clCreateBuffer(context, flags, size, host, status);
    *status = CL_MEM_OBJECT_ALLOCATION_FAILURE;
    return nullptr;
  };
}
