// The calls that launch, copy and wait.

#include <numeric>

#include "shim/cuda/direct/hooks.h"
#include "shim/cuda/direct/process.h"

namespace calrun::shim::cuda {
namespace {

Fence fence_in(CUstream stream) {
  const RelaxedCapture relaxed(vendor);
  CUevent made = nullptr;
  if (may_be_capturing(stream) || vendor.cuEventCreate(&made, CU_EVENT_DISABLE_TIMING) != CUDA_SUCCESS) return nullptr;
  const std::shared_ptr<CUevent_st> event(made, vendor.cuEventDestroy_v2);
  if (vendor.cuEventRecord(made, stream) != CUDA_SUCCESS) return nullptr;
  return [event] {
    const RelaxedCapture while_asking(vendor);
    return vendor.cuEventQuery(event.get()) != CUDA_ERROR_NOT_READY;
  };
}

}  // namespace

// A launch takes a kernel's handle too. Drivers before 12.3 tell neither's name.
std::string hook::name_of_function(CUfunction function) {
  const char* name = nullptr;
  if (vendor.cuFuncGetName != nullptr && vendor.cuFuncGetName(&name, function) != CUDA_SUCCESS)
    vendor.cuKernelGetName(&name, reinterpret_cast<CUkernel>(function));
  return name != nullptr ? name : "";
}

CUresult hook::launch(Call call, CUstream stream) {
  DirectProcess* process = DirectProcess::if_allowed();
  if (process == nullptr) return call();
  // A captured launch only adds a node.
  if (process->captures.load(std::memory_order_relaxed) != 0 && may_be_capturing(spelled_out(stream))) return call();
  process->record.launches.add_from_any_thread();
  return process->launch([&] { return process->device(current_device()); },
                         [&] { return fence_in(spelled_out(stream)); }, call);
}

CUresult hook::wait(Call call) {
  DirectProcess* process = DirectProcess::if_allowed();
  if (process == nullptr) return call();
  const CUresult status = process->show_waiting(call);
  process->note_wait();
  // This is when pools give memory back.
  process->pools.refresh();
  return status;
}

CUresult hook::copy(Call call, size_t bytes) {
  DirectProcess* process = DirectProcess::if_allowed();
  const CUresult status = call();
  if (process != nullptr && status == CUDA_SUCCESS) process->record.bytes_moved.add_from_any_thread(bytes);
  return status;
}

CUresult hook::copy(Call call, const size_t* sizes, size_t count) {
  const CUresult status = copy(call, size_t{0});
  return status != CUDA_SUCCESS ? status : copy([] { return CUDA_SUCCESS; }, std::reduce(sizes, sizes + count));
}

CUresult hook::begin_capture(Call call) {
  DirectProcess* process = DirectProcess::if_allowed();
  const CUresult status = call();
  if (process != nullptr && status == CUDA_SUCCESS) ++process->captures;
  return status;
}

// A count that stays too high only costs time.
CUresult hook::end_capture(Call call, CUstream stream) {
  DirectProcess* process = DirectProcess::if_started();
  const bool was_capturing = process != nullptr && process->captures > 0 && may_be_capturing(spelled_out(stream));
  const CUresult status = call();
  if (was_capturing && !may_be_capturing(spelled_out(stream))) --process->captures;
  return status;
}

}  // namespace calrun::shim::cuda
