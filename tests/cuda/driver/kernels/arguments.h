#pragma once

// Structures that tests pass to kernels by value.

struct Triple {
  int x;
  long long y;
  char z;
};

// Far above the old limit of 4 KB on a kernel's parameters.
struct Large {
  unsigned words[8000];  // NOLINT(modernize-avoid-c-arrays): device code has no std::array
};
