#pragma once

// How the API's types travel. Handles and device addresses are the driver's own values on both sides, because programs
// put them into kernel arguments. Contexts, default streams and device ordinals are the client's own.

#include <cstdint>
#include <type_traits>

#include "protocol/base/error.h"
#include "protocol/cuda/api.h"
#include "protocol/ipc/fields.h"

namespace calrun::cuda {

// To C these are plain integers.
using Ordinal = Tagged<CUdevice, 0>;
using Address = Tagged<CUdeviceptr, 1>;
using Texture = Tagged<CUtexObject, 2>;
using Surface = Tagged<CUsurfObject, 3>;
using Physical = Tagged<CUmemGenericAllocationHandle, 4>;

template <class... Types>
struct KindList {
  template <class Type>
  static constexpr uint32_t index_of() {
    uint32_t index = 0;
    static_cast<void>(((std::is_same_v<Type, Types> || (++index, false)) || ...));
    return index;
  }
  static constexpr uint32_t kCount = sizeof...(Types);
};
using Kinds = KindList<CUcontext, CUstream, CUevent, CUmodule, CUlibrary, CUfunction, CUkernel, CUlinkState, CUarray,
                       CUmipmappedArray, Texture, Surface, Physical, CUmemoryPool, CUgraph, CUgraphNode, CUgraphExec,
                       CUuserObject>;
template <class Type>
inline constexpr uint32_t kKindOf = Kinds::index_of<Type>();
template <class Type>
concept IsHandle = kKindOf<Type> < Kinds::kCount;

// A thread's default stream. No real handle is unaligned as these are.
inline CUstream stream_of_thread(uint64_t thread) { return reinterpret_cast<CUstream>(thread << 8 | 2); }
inline bool is_stream_of_thread(CUstream stream) { return (number_of(stream) & 0xff) == 2; }
inline bool is_legacy_stream(CUstream stream) { return stream == nullptr || stream == CU_STREAM_LEGACY; }

constexpr size_t size_of(CUmemPool_attribute attribute) {
  return attribute <= CU_MEMPOOL_ATTR_REUSE_ALLOW_INTERNAL_DEPENDENCIES ? sizeof(int) : sizeof(cuuint64_t);
}

inline void check(CUresult status) {
  if (status != CUDA_SUCCESS) throw Failure(status);
}
inline void require(bool condition, CUresult otherwise = CUDA_ERROR_INVALID_VALUE) {
  if (!condition) throw Failure(otherwise);
}
// For a pointer that the API does not let be null.
template <class Value>
Value& given(Value* pointer) {
  require(pointer != nullptr);
  return *pointer;
}

// Calls a function whose first parameter is its result, and throws its failure.
template <class Result, class... Parameters, class... Arguments>
Result ask(CUresult (*function)(Result*, Parameters...), Arguments... arguments) {
  Result result{};
  check(function(&result, arguments...));
  return result;
}

}  // namespace calrun::cuda
