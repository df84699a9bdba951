#include "device.h"

extern "C" __device__ int twice(int value);

extern "C" __global__ void use_twice(int* data) { at(data) = twice(at(data)); }
