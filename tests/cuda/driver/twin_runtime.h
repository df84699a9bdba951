#pragma once

// What a host twin calls in the driver.

#include <cstddef>

namespace calrun::test_driver::twin {

struct Dimensions {
  unsigned x, y, z;
};

struct Position {
  Dimensions grid_size, block_size, block, thread;
  unsigned shared_size;
};

const Position& position();
// Throws if the kernel may not touch these bytes.
void* reach(const volatile void* address, size_t size, bool may_write);
void pause();
__attribute__((format(printf, 1, 2))) void print(const char* format, ...);
[[noreturn]] void fail_assertion(const char* condition, const char* file, int line, const char* function);
float fetch(unsigned long long texture, int index);
float sample(unsigned long long texture, float x, float y);
void write_to_surface(float value, unsigned long long surface, size_t x_bytes, size_t y);
void set_conditional(unsigned long long handle, unsigned value);

}  // namespace calrun::test_driver::twin
