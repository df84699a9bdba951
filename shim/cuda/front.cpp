// What the front exports beyond the headers.

#include "shim/cuda/front.h"

#include <cstdint>

namespace calrun::shim::cuda {
namespace {

// As many words as any ABI passes in registers. The call ends in a jump, so what is on the stack stays there.
using Word = uintptr_t;
using AnyFunction = CUresult (*)(Word, Word, Word, Word, Word, Word, Word, Word);

[[gnu::noinline]] AnyFunction function_named(const char* name) {
  const auto* find = shim_table<void* (*)(const char*)>("calrun_cuda_other_table");
  if (find != nullptr) return reinterpret_cast<AnyFunction>((*find)(name));
  return [](Word, Word, Word, Word, Word, Word, Word, Word) { return CUDA_ERROR_NO_DEVICE; };
}

int ask_nvml(const char* name, void* device, void* memory) {
  constexpr int kUnknownError = 999;
  const auto* ask = shim_table<AskNvml>("calrun_nvml_table");
  return ask != nullptr ? (*ask)(name, device, memory) : kUnknownError;
}

}  // namespace
}  // namespace calrun::shim::cuda

#pragma GCC visibility push(default)
extern "C" {

#define OTHER_NAME(name)                                                                                   \
  CUresult name(uintptr_t a, uintptr_t b, uintptr_t c, uintptr_t d, uintptr_t e, uintptr_t f, uintptr_t g, \
                uintptr_t h) {                                                                             \
    return calrun::shim::cuda::function_named(#name)(a, b, c, d, e, f, g, h);                              \
  }
#include "generated/cuda/other_names.inc"
#undef OTHER_NAME

int nvmlDeviceGetMemoryInfo(void* device, void* memory) {
  return calrun::shim::cuda::ask_nvml("nvmlDeviceGetMemoryInfo", device, memory);
}

int nvmlDeviceGetMemoryInfo_v2(void* device, void* memory) {
  return calrun::shim::cuda::ask_nvml("nvmlDeviceGetMemoryInfo_v2", device, memory);
}
}
#pragma GCC visibility pop
