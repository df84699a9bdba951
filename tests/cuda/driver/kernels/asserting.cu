#include "device.h"

extern "C" __global__ void check(int value) { assert(value != 0); }
