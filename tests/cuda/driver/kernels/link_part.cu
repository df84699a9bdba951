#include "device.h"

extern "C" __device__ int twice(int value) { return 2 * value; }
