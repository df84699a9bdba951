#pragma once

// The CUDA headers as every part of calrun, and the generator, sees them: each variant of a call under its own name.

#define __CUDA_API_VERSION_INTERNAL

#include <cuda.h>
#include <cudaProfiler.h>
#include <cudaTypedefs.h>
// After cuda.h, which it needs.
#include <cudaProfilerTypedefs.h>
