// cuGetProcAddress, by the rules of a genuine driver of our headers' version.

#include "shim/cuda/front.h"

#include <cstring>

namespace calrun::shim::cuda {
namespace {

struct Found {
  void* function = nullptr;
  CUdriverProcAddressQueryResult status = CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
};

// The newest variant that is not above the version. They come oldest first.
class Search {
 public:
  Search(const char* name, unsigned version) : name_(name), version_(version) {}

  [[gnu::noinline]] void consider(const char* base, unsigned version, bool is_per_thread, void* function) {
    if (std::strcmp(base, name_) != 0) return;
    Found& found = is_per_thread ? per_thread : plain;
    if (version <= version_) {
      found = {function, CU_GET_PROC_ADDRESS_SUCCESS};
    } else if (found.function == nullptr) {
      found.status = CU_GET_PROC_ADDRESS_VERSION_NOT_SUFFICIENT;
    }
  }

  Found plain;
  Found per_thread;

 private:
  const char* name_;
  unsigned version_;
};

// Code and not a table, which the dynamic linker would have to relocate in every process.
Found look_up(const char* name, int version, cuuint64_t flags) {
  Search search(name, version);
#define VARIANT(base, since, is_per_thread, function) \
  search.consider(base, since, is_per_thread, reinterpret_cast<void*>(&::function));
#include "generated/cuda/variants.inc"
#undef VARIANT
  const bool wants_per_thread = (flags & CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM) != 0;
  return wants_per_thread && search.per_thread.status != CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND ? search.per_thread
                                                                                              : search.plain;
}

bool is_valid(const char* name, void** function, int version, cuuint64_t flags) {
  constexpr cuuint64_t kKnownFlags = CU_GET_PROC_ADDRESS_LEGACY_STREAM | CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM;
  // A later version may have a variant with another signature.
  return name != nullptr && function != nullptr && version <= CUDA_VERSION && (flags & ~kKnownFlags) == 0;
}

}  // namespace
}  // namespace calrun::shim::cuda

#pragma GCC visibility push(default)
extern "C" {

CUresult cuGetProcAddress_v2(const char* symbol, void** pfn, int version, cuuint64_t flags,
                             CUdriverProcAddressQueryResult* status) {
  if (!calrun::shim::cuda::is_valid(symbol, pfn, version, flags)) return CUDA_ERROR_INVALID_VALUE;
  const auto found = calrun::shim::cuda::look_up(symbol, version, flags);
  *pfn = found.function;
  if (status != nullptr) *status = found.status;
  return CUDA_SUCCESS;
}

CUresult cuGetProcAddress(const char* symbol, void** pfn, int version, cuuint64_t flags) {
  if (!calrun::shim::cuda::is_valid(symbol, pfn, version, flags)) return CUDA_ERROR_INVALID_VALUE;
  void* function = calrun::shim::cuda::look_up(symbol, version, flags).function;
  if (function == nullptr) return CUDA_ERROR_NOT_FOUND;
  *pfn = function;
  return CUDA_SUCCESS;
}
}
#pragma GCC visibility pop
