// The calls that allocate, free or report device memory. Contexts and modules take theirs past every hook.

#include "protocol/cuda/device_facts.h"
#include "shim/cuda/direct/hooks.h"
#include "shim/cuda/direct/process.h"

namespace calrun::shim::cuda {
namespace {

// For memory that goes with the current context.
template <class Handle>
CUresult create_charged(hook::Call call, Charges DirectProcess::*kind, const Handle* made, size_t bytes) {
  DirectProcess* process = DirectProcess::if_allowed();
  SharedDevice* device = process != nullptr && made != nullptr ? process->device(current_device()) : nullptr;
  if (device == nullptr) return call();
  return process->checkpoints->allocate(*device, bytes, [&] {
    Charge charge = process->pools.charge(*device, bytes);
    const CUresult status = call();
    if (status == CUDA_SUCCESS) (process->*kind).add(number_of(*made), std::move(charge), ask(vendor.cuCtxGetCurrent));
    return status;
  });
}

CUdevice device_at(const CUmemLocation& location) {
  return location.type == CU_MEM_LOCATION_TYPE_DEVICE ? location.id : CU_DEVICE_INVALID;
}

// `note` runs under the process's lock if the call succeeds. So does the call, as its handle may be reused at once.
template <class Note>
CUresult with_virtual_memory(hook::Call call, const Note& note) {
  DirectProcess* process = DirectProcess::if_started();
  if (process == nullptr) return call();
  const std::lock_guard lock(process->mutex);
  const CUresult status = call();
  if (status == CUDA_SUCCESS) note(*process);
  return status;
}

template <class Allocation>
CUresult add_allocation_node(hook::Call call, Allocation& node) {
  DirectProcess* process = DirectProcess::if_allowed();
  if (process == nullptr) return call();
  return process->pools.allocate(call, &node.dptr, node.bytesize, device_at(node.poolProps.location), nullptr);
}

}  // namespace

CUresult hook::report_total(Call call, size_t* total, CUdevice device) {
  const DirectProcess* process = DirectProcess::if_started();
  const CUresult status = call();
  if (process != nullptr && status == CUDA_SUCCESS)
    *total = process->tenant.total_within_limit(*total, process->device(device));
  return status;
}

CUresult hook::report_memory(Call call, size_t* free, size_t* total) {
  DirectProcess* process = DirectProcess::if_allowed();
  const CUresult status = call();
  if (process == nullptr || status != CUDA_SUCCESS) return status;
  process->pools.refresh();
  const SharedDevice* device = process->device(current_device());
  if (free != nullptr) *free = process->tenant.free_within_limit(*free, device);
  if (total != nullptr) *total = process->tenant.total_within_limit(*total, device);
  return CUDA_SUCCESS;
}

CUresult hook::allocate(Call call, CUdeviceptr* start, size_t size) {
  return create_charged(call, &DirectProcess::allocations, start, size);
}

CUresult hook::allocate_managed(Call call, CUdeviceptr* start, size_t size) {
  if (DirectProcess* process = DirectProcess::if_started())
    process->obstacle_to_checkpoint = "it has used managed memory, which the driver's checkpoints leave out";
  return allocate(call, start, size);
}

CUresult hook::share(Call call) {
  if (DirectProcess* process = DirectProcess::if_started())
    process->obstacle_to_checkpoint =
        "it has made or opened an IPC handle, so it may share memory with another process";
  return call();
}

// Only the driver knows the pitch, so the padding is charged afterwards.
CUresult hook::allocate_rows(Call call, CUdeviceptr* start, const size_t* pitch, size_t width, size_t height) {
  const CUresult status = allocate(call, start, width * height);
  DirectProcess* process = DirectProcess::if_started();
  if (process == nullptr || status != CUDA_SUCCESS || *start == 0) return status;
  process->allocations.erase(*start);
  try {
    return allocate([] { return CUDA_SUCCESS; }, start, *pitch * height);
  } catch (const Failure&) {
    vendor.cuMemFree_v2(*start);
    throw;
  }
}

CUresult hook::free(Call call, CUdeviceptr start) {
  DirectProcess* process = DirectProcess::if_started();
  if (process == nullptr) return call();
  const std::optional<CUresult> status = process->pools.free(call, start);
  return status ? *status : process->allocations.free(start, call);
}

CUresult hook::create_array(Call call, CUarray* array, const CUDA_ARRAY_DESCRIPTOR* description) {
  return create_charged(call, &DirectProcess::arrays, array, description != nullptr ? bytes_of_array(*description) : 0);
}

CUresult hook::create_array(Call call, CUarray* array, const CUDA_ARRAY3D_DESCRIPTOR* description) {
  return create_charged(call, &DirectProcess::arrays, array, description != nullptr ? bytes_of_array(*description) : 0);
}

CUresult hook::create_array(Call call, CUmipmappedArray* array, const CUDA_ARRAY3D_DESCRIPTOR* description) {
  return create_charged(call, &DirectProcess::arrays, array,
                        description != nullptr ? bytes_of_array(*description, true) : 0);
}

CUresult hook::destroy_array(Call call, const void* array) {
  DirectProcess* process = DirectProcess::if_started();
  return process != nullptr ? process->arrays.free(number_of(array), call) : call();
}

CUresult hook::create_physical(Call call, CUmemGenericAllocationHandle* handle, size_t size,
                               const CUmemAllocationProp* place) {
  DirectProcess* process = DirectProcess::if_allowed();
  SharedDevice* device = process != nullptr && place != nullptr ? process->device(device_at(place->location)) : nullptr;
  if (device == nullptr) return call();
  return process->checkpoints->allocate(*device, size, [&] {
    const Charge charge = process->pools.charge(*device, size);
    return with_virtual_memory(call, [&](DirectProcess& own) { own.references.emplace(*handle, charge); });
  });
}

CUresult hook::retain_physical(Call call, CUmemGenericAllocationHandle* handle, void* address) {
  return with_virtual_memory(call, [&](DirectProcess& process) {
    const auto above = process.mappings.upper_bound(number_of(address));
    if (above != process.mappings.begin()) process.references.emplace(*handle, std::prev(above)->second);
  });
}

CUresult hook::release_physical(Call call, CUmemGenericAllocationHandle handle) {
  return with_virtual_memory(call, [&](DirectProcess& process) {
    if (const auto one = process.references.find(handle); one != process.references.end())
      process.references.erase(one);
  });
}

// Imported memory has no charge here.
CUresult hook::map(Call call, CUdeviceptr start, CUmemGenericAllocationHandle handle) {
  return with_virtual_memory(call, [&](DirectProcess& process) {
    const auto one = process.references.find(handle);
    process.mappings[start] = one != process.references.end() ? one->second : nullptr;
  });
}

CUresult hook::unmap(Call call, CUdeviceptr start, size_t size) {
  return with_virtual_memory(call, [&](DirectProcess& process) {
    process.mappings.erase(process.mappings.lower_bound(start), process.mappings.lower_bound(start + size));
  });
}

CUresult hook::create_pool(Call call, CUmemoryPool* pool, const CUmemPoolProps* properties) {
  DirectProcess* process = DirectProcess::if_allowed();
  const CUresult status = call();
  if (process != nullptr && status == CUDA_SUCCESS && properties->allocType == CU_MEM_ALLOCATION_TYPE_PINNED &&
      process->device(device_at(properties->location)) != nullptr)
    process->pools.add(*pool, properties->location.id);
  return status;
}

CUresult hook::destroy_pool(Call call, CUmemoryPool pool) {
  DirectProcess* process = DirectProcess::if_started();
  return process != nullptr ? process->pools.destroy(call, pool) : call();
}

CUresult hook::allocate_in_stream(Call call, CUdeviceptr* start, size_t size, CUstream stream, CUmemoryPool pool) {
  DirectProcess* process = DirectProcess::if_allowed();
  if (process == nullptr) return call();
  stream = spelled_out(stream);
  CUdevice device = current_device();
  const bool is_captured = process->captures != 0 && may_be_capturing(stream);
  if (!is_captured && vendor.cuStreamGetDevice != nullptr) vendor.cuStreamGetDevice(stream, &device);
  if (!is_captured && pool == nullptr && vendor.cuDeviceGetMemPool(&pool, device) != CUDA_SUCCESS) return call();
  const auto from_pool = [&] {
    return process->pools.allocate(call, start, size, device, is_captured ? nullptr : pool, stream);
  };
  return process->device(device) != nullptr ? process->checkpoints->allocate(*process->device(device), 0, from_pool)
                                            : from_pool();
}

CUresult hook::add_node(Call call, CUDA_MEM_ALLOC_NODE_PARAMS* allocation) {
  return allocation != nullptr ? add_allocation_node(call, *allocation) : call();
}

CUresult hook::add_node(Call call, CUgraphNodeParams* node) {
  if (node != nullptr && node->type == CU_GRAPH_NODE_TYPE_MEM_ALLOC) return add_allocation_node(call, node->alloc);
  return node != nullptr && node->type == CU_GRAPH_NODE_TYPE_MEM_FREE ? free(call, node->free.dptr) : call();
}

CUresult hook::trim_graphs(Call call) {
  const CUresult status = call();
  if (DirectProcess* process = DirectProcess::if_started()) process->pools.note_trimmed_graphs();
  return status;
}

CUresult hook::instantiate(Call call, CUgraphExec* executable, CUgraph graph) {
  DirectProcess* process = DirectProcess::if_started();
  const CUresult status = call();
  if (process != nullptr && status == CUDA_SUCCESS) process->pools.add_executable(*executable, graph);
  return status;
}

CUresult hook::destroy_executable(Call call, CUgraphExec executable) {
  if (DirectProcess* process = DirectProcess::if_started()) process->pools.forget_executable(executable);
  return call();
}

CUresult hook::upload(Call call, CUgraphExec executable) {
  DirectProcess* process = DirectProcess::if_started();
  return process != nullptr ? process->pools.launch(call, executable) : call();
}

CUresult hook::change_pools(Call call) {
  const CUresult status = call();
  if (DirectProcess* process = DirectProcess::if_started()) process->pools.refresh();
  return status;
}

}  // namespace calrun::shim::cuda
