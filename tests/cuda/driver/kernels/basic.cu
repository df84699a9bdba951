#include "arguments.h"
#include "device.h"

__device__ int counter = 7;
__constant__ int table[4] = {1, 2, 3, 4};

extern "C" {

__global__ void nothing() {}

__global__ void add(const float* a, const float* b, float* c, int n) {
  FOR_EACH(i, x, n) at(c, i) = at(a, i) + at(b, i);
}

__global__ void fill(int* out, int value, int n) { FOR_EACH(i, x, n) at(out, i) = value; }

__global__ void increment(int* data, int n) { FOR_EACH(i, x, n) at(data, i) += 1; }

__global__ void mixed(char c, double d, short s, Triple t, long long* out) {
  at(out) = c + static_cast<long long>(d) + s + t.x + t.y + t.z;
}

__global__ void sum_large(Large large, unsigned* out) {
  unsigned sum = 0;
  for (unsigned word : large.words) sum += word;
  at(out) = sum;
}

__global__ void wait_for_flag(volatile int* flag) {
  while (at(flag) == 0) __nanosleep(1000);
}

__global__ void geometry(unsigned* out) {
  const unsigned values[] = {gridDim.x,  gridDim.y,  gridDim.z, blockDim.x, blockDim.y,
                             blockDim.z, dynamic_shared_size()};
  for (int i = 0; i < 7; ++i) at(out, i) = values[i];
}

__global__ void bump_counter(int* out) { at(out) = ++at(&counter); }

__global__ void read_table(int* out) {
  for (int i = 0; i < 4; ++i) at(out, i) = at(table, i);
}

__global__ void read_texture(unsigned long long texture, float* out, int n) {
  FOR_EACH(i, x, n) at(out, i) = tex1Dfetch<float>(texture, i);
}

__global__ void read_texture_2d(unsigned long long texture, float* out, int width, int height) {
  FOR_EACH(row, y, height) {
    FOR_EACH(column, x, width) at(out, row * width + column) = tex2D<float>(texture, column + 0.5f, row + 0.5f);
  }
}

__global__ void write_surface(unsigned long long surface, float value, int width, int height) {
  FOR_EACH(row, y, height) {
    FOR_EACH(column, x, width) surf2Dwrite(value, surface, column * sizeof(float), row);
  }
}

__global__ void store(int* address) { at(address) = 1; }
}
