#include "device.h"

extern "C" __global__ void set_condition(unsigned long long handle, unsigned value) {
  cudaGraphSetConditional(handle, value);
}
