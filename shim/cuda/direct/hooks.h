#pragma once

// The hooks that protocol/cuda/spec.toml names. Each makes the driver's call, and may throw a Failure in its place.

#include "shim/core/call_scope.h"
#include "shim/cuda/entry.h"
#include "shim/direct/client.h"

namespace calrun::shim::cuda {

// One lives for the whole of each direct call. In a process that suspends itself, it resumes that first.
class Gate {
 public:
  Gate() : has_entered_(is_needed.load(std::memory_order_relaxed) && enter()) {}
  Gate(const Gate&) = delete;
  Gate& operator=(const Gate&) = delete;
  ~Gate() {
    if (has_entered_) leave();
  }

  static inline std::atomic<bool> is_needed{false};

 private:
  static bool enter();
  static void leave();

  const bool has_entered_;
};

}  // namespace calrun::shim::cuda

namespace calrun::shim::cuda::hook {

using Call = VendorCall<CUresult>;

// look_ups.cpp
CUresult look_up(Call call, const char* symbol, void** function);

// process.cpp
CUresult start(Call call, unsigned flags);
CUresult create_context(Call call, CUdevice device);
CUresult attach_context(Call call, CUcontext* context);
CUresult detach_context(Call call, CUcontext context);
CUresult destroy_context(Call call, CUcontext context);
CUresult retain_primary(Call call, CUcontext* context, CUdevice device);
CUresult release_primary(Call call, CUdevice device);
CUresult reset_primary(Call call, CUdevice device);

// memory_hooks.cpp
CUresult report_total(Call call, size_t* total, CUdevice device);
CUresult report_memory(Call call, size_t* free, size_t* total);
CUresult allocate(Call call, CUdeviceptr* start, size_t size);
CUresult allocate_rows(Call call, CUdeviceptr* start, const size_t* pitch, size_t width, size_t height);
CUresult free(Call call, CUdeviceptr start);
CUresult allocate_managed(Call call, CUdeviceptr* start, size_t size);
CUresult share(Call call);
CUresult create_array(Call call, CUarray* array, const CUDA_ARRAY_DESCRIPTOR* description);
CUresult create_array(Call call, CUarray* array, const CUDA_ARRAY3D_DESCRIPTOR* description);
CUresult create_array(Call call, CUmipmappedArray* array, const CUDA_ARRAY3D_DESCRIPTOR* description);
CUresult destroy_array(Call call, const void* array);
CUresult create_physical(Call call, CUmemGenericAllocationHandle* handle, size_t size,
                         const CUmemAllocationProp* place);
CUresult retain_physical(Call call, CUmemGenericAllocationHandle* handle, void* address);
CUresult release_physical(Call call, CUmemGenericAllocationHandle handle);
CUresult map(Call call, CUdeviceptr start, CUmemGenericAllocationHandle handle);
CUresult unmap(Call call, CUdeviceptr start, size_t size);
CUresult create_pool(Call call, CUmemoryPool* pool, const CUmemPoolProps* properties);
CUresult destroy_pool(Call call, CUmemoryPool pool);
CUresult allocate_in_stream(Call call, CUdeviceptr* start, size_t size, CUstream stream, CUmemoryPool pool = nullptr);
CUresult add_node(Call call, CUDA_MEM_ALLOC_NODE_PARAMS* allocation);
CUresult add_node(Call call, CUgraphNodeParams* node);
CUresult change_pools(Call call);
CUresult trim_graphs(Call call);
CUresult instantiate(Call call, CUgraphExec* executable, CUgraph graph);
inline CUresult update_executable(Call call, CUgraphExec executable, CUgraph graph) {
  return instantiate(call, &executable, graph);
}
CUresult destroy_executable(Call call, CUgraphExec executable);
CUresult upload(Call call, CUgraphExec executable);

// work_hooks.cpp
CUresult launch(Call call, CUstream stream);
std::string name_of_function(CUfunction function);
inline CUresult launch_kernel(Call call, CUfunction function, CUstream stream = nullptr) {
  CallScope::note_kernel([&] { return name_of_function(function); });
  return launch(call, stream);
}
inline CUresult launch_kernel(Call call, CUfunction function, const CUlaunchConfig* config) {
  return config != nullptr ? launch_kernel(call, function, config->hStream) : call();
}
inline CUresult launch_graph(Call call, CUgraphExec executable, CUstream stream) {
  return upload([&] { return launch(call, stream); }, executable);
}
CUresult wait(Call call);
CUresult begin_capture(Call call);
CUresult end_capture(Call call, CUstream stream);
CUresult copy(Call call, size_t bytes);
CUresult copy(Call call, const size_t* sizes, size_t count);
inline CUresult copy(Call call, const CUDA_MEMCPY2D* box) {
  return copy(call, box != nullptr ? box->WidthInBytes * box->Height : 0);
}
template <class Box>
CUresult copy(Call call, const Box* box) {
  return copy(call, box != nullptr ? box->WidthInBytes * box->Height * box->Depth : 0);
}
// A copy to the host that returns when the data is there.
inline CUresult read(Call call, size_t bytes) {
  return wait([&] { return copy(call, bytes); });
}

}  // namespace calrun::shim::cuda::hook
