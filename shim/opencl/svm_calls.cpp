// The entry points for shared virtual memory. Only a pointer into an allocation of ours means anything in the worker.

#include <unistd.h>

#include "shim/opencl/capabilities.h"
#include "shim/opencl/chain.h"

namespace calrun::shim::opencl {
namespace {

bool is_svm(const void* start, size_t size = 0) { return Client::get().is_svm(start, size); }

void check_svm(cl_command_queue queue, const void* start, size_t size) {
  require(svm_of(check(queue).device) != 0, kNotSupported);
  require(is_svm(start, size), CL_INVALID_VALUE);
}

bool is_usm(const void* start) {
  const auto allocation = Client::get().device_memory().find(start);
  return allocation && allocation->kind != DeviceMemory::Allocation::kCoarse;
}

Part svm_part(const void* start, size_t size) {
  return {nullptr, {{}, DeviceRegion::Geometry::kSvm, {reinterpret_cast<uintptr_t>(start), 0, 0}, {size, 1, 1}}};
}

// As for a buffer, a map is a read into pages of this process's, and an unmap a write from them.
cl_int map_shadow(const Schedule& schedule, DeviceMemory::Allocation& allocation, void* start, size_t size,
                  cl_map_flags flags) {
  check_map(size, flags);
  const HostRegion shadow = HostRegion::linear(allocation.shadow_of(start), size);
  if (flags == CL_MAP_WRITE_INVALIDATE_REGION) {
    enqueue_nothing(CL_COMMAND_SVM_MAP, schedule);
  } else {
    transfer(schedule, Direction::kToHost, svm_part(start, size), shadow);
  }
  if (schedule.event != nullptr) (*schedule.event)->type = CL_COMMAND_SVM_MAP;
  const std::lock_guard lock(allocation.mutex);
  allocation.mappings.emplace(start, DeviceMemory::Allocation::Mapping{size, flags != CL_MAP_READ});
  return CL_SUCCESS;
}

cl_int unmap_shadow(const Schedule& schedule, DeviceMemory::Allocation& allocation, void* start) {
  std::unique_lock lock(allocation.mutex);
  auto mapping = allocation.mappings.extract(start);
  lock.unlock();
  // Drivers accept one that is not mapped.
  if (!mapping || !mapping.mapped().is_written) return enqueue_nothing(CL_COMMAND_SVM_UNMAP, schedule);
  const size_t size = mapping.mapped().size;
  try {
    transfer(schedule, Direction::kToDevice, svm_part(start, size),
             HostRegion::linear(allocation.shadow_of(start), size));
  } catch (const Failure&) {
    lock.lock();
    allocation.mappings.insert(std::move(mapping));
    throw;
  }
  if (schedule.event != nullptr) (*schedule.event)->type = CL_COMMAND_SVM_UNMAP;
  return CL_SUCCESS;
}

}  // namespace

void* manual::clSVMAlloc(cl_context context, cl_svm_mem_flags flags, size_t size, cl_uint alignment) {
  Client& client = Client::get();
  if (!shares_pages(&client.check(context))) {
    if ((flags & CL_MEM_SVM_FINE_GRAIN_BUFFER) != 0) refuse("fine-grained SVM on this device");
    return client.device_memory().allocate({context->id, {}, 0, flags, size, alignment}, nullptr);
  }
  // Any small size has the same status.
  const size_t size_class = size == 0 ? 0 : std::max(size, size_t{1} << 20);
  const ValidationKey key = ValidationKey()
                                .add(context->id.bits())
                                .add(static_cast<uint64_t>(Op::kTrySvm))
                                .add(flags)
                                .add(size_class)
                                .add(alignment);
  if (!client.connection.validated().contains(key)) {
    client.call(Op::kTrySvm, context->id, flags, size, alignment);
    client.connection.validated().add(key);
  }
  require(alignment <= static_cast<cl_uint>(getpagesize()), CL_INVALID_VALUE);
  return client.svm().allocate(context, std::max<size_t>(size, alignment));
}

void manual::clSVMFree(cl_context context, void* svm_pointer) { check(context).owner->free_svm(svm_pointer); }

cl_int manual::clEnqueueSVMFree(cl_command_queue command_queue, cl_uint num_svm_pointers,
                                void* svm_pointers[],  // NOLINT: the API's
                                void(CL_CALLBACK* pfn_free_func)(cl_command_queue, cl_uint, void**, void*),
                                void* user_data, cl_uint num_events_in_wait_list, const cl_event* event_wait_list,
                                cl_event* event) {
  const Ref<_cl_command_queue> queue(&check(command_queue));
  require(svm_of(queue->device) != 0, kNotSupported);
  require((svm_pointers == nullptr) == (num_svm_pointers == 0), CL_INVALID_VALUE);
  Chain chain({command_queue, CL_FALSE, num_events_in_wait_list, event_wait_list, event});
  chain.then_on_host([queue, pfn_free_func, user_data,
                      pointers = std::vector(svm_pointers, svm_pointers + num_svm_pointers)]() mutable {
    if (pfn_free_func != nullptr)
      return pfn_free_func(queue.get(), static_cast<cl_uint>(pointers.size()), pointers.data(), user_data);
    for (void* pointer : pointers) queue->owner->free_svm(pointer);
  });
  return chain.finish(CL_COMMAND_SVM_FREE);
}

cl_int manual::clEnqueueSVMMemcpy(cl_command_queue command_queue, cl_bool blocking_copy, void* dst_ptr,
                                  const void* src_ptr, size_t size, cl_uint num_events_in_wait_list,
                                  const cl_event* event_wait_list, cl_event* event) {
  require(svm_of(check(command_queue).device) != 0, kNotSupported);
  require(dst_ptr != nullptr && src_ptr != nullptr, CL_INVALID_VALUE);
  const auto [low, high] = std::minmax({reinterpret_cast<uintptr_t>(dst_ptr), reinterpret_cast<uintptr_t>(src_ptr)});
  require(high - low >= size, CL_MEM_COPY_OVERLAP);
  const Schedule schedule{command_queue, blocking_copy, num_events_in_wait_list, event_wait_list, event};
  // The host has the data of a mapped allocation, so that is a transfer's other side.
  const auto is_devices = [&](const void* start) {
    const auto allocation = Client::get().device_memory().find(start, size);
    return allocation ? !allocation->is_mapped() : is_svm(start, size);
  };
  if (is_devices(dst_ptr))
    return transfer(schedule, Direction::kToDevice, svm_part(dst_ptr, size), HostRegion::linear(src_ptr, size));
  if (is_devices(src_ptr))
    return transfer(schedule, Direction::kToHost, svm_part(src_ptr, size), HostRegion::linear(dst_ptr, size));
  Chain chain(schedule);
  chain.then_on_host([=] { std::memcpy(dst_ptr, src_ptr, size); });
  return chain.finish(CL_COMMAND_SVM_MEMCPY);
}

cl_int manual::clEnqueueSVMMemFill(cl_command_queue command_queue, void* svm_ptr, const void* pattern,
                                   size_t pattern_size, size_t size, cl_uint num_events_in_wait_list,
                                   const cl_event* event_wait_list, cl_event* event) {
  check_svm(command_queue, svm_ptr, size);
  require(pattern_size <= sizeof(cl_long16), CL_INVALID_VALUE);
  const std::array<const void*, 1> target = {svm_ptr};
  Client::get().usm().track(target, false, event, [&](cl_event* made) {
    (is_usm(svm_ptr) ? forward::clEnqueueMemFillINTEL : forward::clEnqueueSVMMemFill)(
        command_queue, svm_ptr, pattern, pattern_size, size, num_events_in_wait_list, event_wait_list, made);
  });
  return CL_SUCCESS;
}

cl_int manual::clEnqueueSVMMap(cl_command_queue command_queue, cl_bool blocking_map, cl_map_flags flags, void* svm_ptr,
                               size_t size, cl_uint num_events_in_wait_list, const cl_event* event_wait_list,
                               cl_event* event) {
  check_svm(command_queue, svm_ptr, size);
  const Schedule schedule{command_queue, blocking_map, num_events_in_wait_list, event_wait_list, event};
  if (const auto allocation = Client::get().device_memory().find(svm_ptr))
    return is_usm(svm_ptr) ? enqueue_nothing(CL_COMMAND_SVM_MAP, schedule)
                           : map_shadow(schedule, *allocation, svm_ptr, size, flags);
  Chain chain(schedule);
  chain.then([&](const Schedule& step) {
    forward::clEnqueueSVMMap(step.queue, CL_FALSE, flags, svm_ptr, size, step.wait_count, step.wait_list, step.event);
  });
  return chain.finish(CL_COMMAND_SVM_MAP);
}

cl_int manual::clEnqueueSVMUnmap(cl_command_queue command_queue, void* svm_ptr, cl_uint num_events_in_wait_list,
                                 const cl_event* event_wait_list, cl_event* event) {
  check_svm(command_queue, svm_ptr, 0);
  if (const auto allocation = Client::get().device_memory().find(svm_ptr))
    return unmap_shadow({command_queue, CL_FALSE, num_events_in_wait_list, event_wait_list, event}, *allocation,
                        svm_ptr);
  return forward::clEnqueueSVMUnmap(command_queue, svm_ptr, num_events_in_wait_list, event_wait_list, event);
}

// Only a hint: the memory is the host's and the device's alike, or moves when it is mapped.
cl_int manual::clEnqueueSVMMigrateMem(cl_command_queue command_queue, cl_uint num_svm_pointers,
                                      const void** svm_pointers, const size_t* sizes, cl_mem_migration_flags flags,
                                      cl_uint num_events_in_wait_list, const cl_event* event_wait_list,
                                      cl_event* event) {
  require(svm_of(check(command_queue).device) != 0, kNotSupported);
  constexpr cl_mem_migration_flags kKnown = CL_MIGRATE_MEM_OBJECT_HOST | CL_MIGRATE_MEM_OBJECT_CONTENT_UNDEFINED;
  require(num_svm_pointers != 0 && svm_pointers != nullptr && (flags & ~kKnown) == 0, CL_INVALID_VALUE);
  for (cl_uint i = 0; i < num_svm_pointers; ++i)
    require(is_svm(svm_pointers[i], sizes != nullptr ? sizes[i] : 0), CL_INVALID_VALUE);
  return enqueue_nothing(CL_COMMAND_SVM_MIGRATE_MEM,
                         {command_queue, CL_FALSE, num_events_in_wait_list, event_wait_list, event});
}

cl_int manual::clSetKernelExecInfo(cl_kernel kernel, cl_kernel_exec_info param_name, size_t param_value_size,
                                   const void* param_value) {
  check(kernel);
  const bool is_of_usm = param_name >= CL_KERNEL_EXEC_INFO_INDIRECT_HOST_ACCESS_INTEL &&
                         param_name <= CL_KERNEL_EXEC_INFO_USM_PTRS_INTEL &&
                         offers_usm(kernel->context->devices[0].get());
  // What else vendors add here is for extensions that are not advertised.
  require(is_of_usm || param_name == CL_KERNEL_EXEC_INFO_SVM_PTRS ||
              param_name == CL_KERNEL_EXEC_INFO_SVM_FINE_GRAIN_SYSTEM,
          CL_INVALID_VALUE);
  require(param_value != nullptr, CL_INVALID_VALUE);
  const bool is_on = param_value_size != sizeof(cl_bool) || *static_cast<const cl_bool*>(param_value) != CL_FALSE;
  if (param_name == CL_KERNEL_EXEC_INFO_SVM_FINE_GRAIN_SYSTEM && param_value_size == sizeof(cl_bool))
    require(!is_on, kNotSupported);
  const bool is_svm_underneath =
      param_name == CL_KERNEL_EXEC_INFO_USM_PTRS_INTEL && shares_pages(kernel->context.get());
  forward::clSetKernelExecInfo(kernel, is_svm_underneath ? CL_KERNEL_EXEC_INFO_SVM_PTRS : param_name, param_value_size,
                               param_value);
  if (is_on) kernel->has_indirect_access = true;
  return CL_SUCCESS;
}

}  // namespace calrun::shim::opencl
