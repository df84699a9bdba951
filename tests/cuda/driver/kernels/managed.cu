#include "device.h"

__managed__ int shared_value = 0;

extern "C" __global__ void touch_managed() { at(&shared_value) += 1; }
