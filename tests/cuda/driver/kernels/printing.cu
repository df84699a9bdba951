#include "device.h"

extern "C" __global__ void say(int id) { printf("kernel says %d\n", id); }
