// The entry points of cl_intel_unified_shared_memory.

#include <unistd.h>

#include <bit>

#include "protocol/base/log.h"
#include "protocol/ipc/fields.h"
#include "shim/opencl/capabilities.h"
#include "shim/opencl/chain.h"

namespace calrun::shim::opencl {
namespace {

void* allocate_usm(cl_unified_shared_memory_type_intel type, cl_context context, cl_device_id device,
                   const cl_mem_properties_intel* properties, size_t size, cl_uint alignment) {
  Call call(Op::kTryUsm);
  Client& client = call.client();
  call.put_handle(context);
  for (const auto& member : context->devices) require(offers_usm(member.get()), kNotSupported);
  call.put_optional_handle(device);
  call.put_properties(properties);
  call.put_value(type);
  call.put_value(alignment);
  // Any small size has the same status.
  const ValidationKey key =
      ValidationKey().add(call.out().bytes()).add(size == 0 ? 0 : std::max(size, size_t{1} << 20));
  call.put_value(size);
  if (!client.connection.validated().contains(key)) {
    call.send();
    client.connection.validated().add(key);
  }

  UnifiedMemory::Facts facts{0, size, type, 0, device, context->id};
  for (size_t i = 0; i < length_of(properties); i += 2) {
    if (properties[i] == CL_MEM_ALLOC_FLAGS_INTEL) facts.flags = properties[i + 1];
  }
  // Blocks are aligned to their size, up to a page.
  const size_t slack = alignment > static_cast<cl_uint>(getpagesize()) ? alignment : 0;
  facts.storage = client.svm().allocate(context, std::max<size_t>(size, alignment) + slack);
  facts.start = slack == 0 ? number_of(facts.storage) : (number_of(facts.storage) + slack - 1) / slack * slack;
  client.usm().add(facts);
  return reinterpret_cast<void*>(facts.start);
}

cl_int free_usm(cl_context context, const void* start, bool waits) {
  Client& client = *check(context).owner;
  if (start == nullptr) return CL_SUCCESS;
  const UnifiedMemory::Facts facts = client.usm().facts_of(context, start);
  require(facts.start == number_of(start), CL_INVALID_VALUE);
  const UnifiedMemory::Events users = client.usm().remove(facts);
  if (waits) {
    for (const Ref<_cl_event>& user : users) await_event(*user);
  }
  client.svm().free(facts.storage);
  return CL_SUCCESS;
}

void check_usm_queue(cl_command_queue queue) { require(offers_usm(check(queue).device), kNotSupported); }

cl_int as_command(cl_command_type type, cl_event* event, cl_int status) {
  if (status == CL_SUCCESS && event != nullptr) (*event)->type = type;
  return status;
}

cl_int enqueue_nothing(cl_command_type type, const Schedule& schedule) {
  Chain chain(schedule);
  chain.then(enqueue_placeholder);
  return chain.finish(type);
}

}  // namespace

void* manual::clHostMemAllocINTEL(cl_context context, const cl_mem_properties_intel* properties, size_t size,
                                  cl_uint alignment, cl_int* /*errcode_ret*/) {
  return allocate_usm(CL_MEM_TYPE_HOST_INTEL, context, nullptr, properties, size, alignment);
}

void* manual::clDeviceMemAllocINTEL(cl_context context, cl_device_id device, const cl_mem_properties_intel* properties,
                                    size_t size, cl_uint alignment, cl_int* /*errcode_ret*/) {
  return allocate_usm(CL_MEM_TYPE_DEVICE_INTEL, context, device, properties, size, alignment);
}

void* manual::clSharedMemAllocINTEL(cl_context context, cl_device_id device, const cl_mem_properties_intel* properties,
                                    size_t size, cl_uint alignment, cl_int* /*errcode_ret*/) {
  return allocate_usm(CL_MEM_TYPE_SHARED_INTEL, context, device, properties, size, alignment);
}

cl_int manual::clMemFreeINTEL(cl_context context, void* ptr) { return free_usm(context, ptr, false); }

cl_int manual::clMemBlockingFreeINTEL(cl_context context, void* ptr) { return free_usm(context, ptr, true); }

cl_int manual::clGetMemAllocInfoINTEL(cl_context context, const void* ptr, cl_mem_info_intel param_name,
                                      size_t param_value_size, void* param_value, size_t* param_value_size_ret) {
  const InfoTarget target{param_value_size, param_value, param_value_size_ret};
  const UnifiedMemory::Facts facts = check(context).owner->usm().facts_of(context, ptr);
  switch (param_name) {
    case CL_MEM_ALLOC_TYPE_INTEL:
      return target.give(facts.type);
    case CL_MEM_ALLOC_BASE_PTR_INTEL:
      return target.give(facts.start);
    case CL_MEM_ALLOC_SIZE_INTEL:
      return target.give(facts.size);
    case CL_MEM_ALLOC_DEVICE_INTEL:
      return target.give(facts.device);
    case CL_MEM_ALLOC_FLAGS_INTEL:
      return target.give(facts.flags);
    default:
      return CL_INVALID_VALUE;
  }
}

cl_int manual::clSetKernelArgMemPointerINTEL(cl_kernel kernel, cl_uint arg_index, const void* arg_value) {
  require(arg_index < check(kernel).arguments.size(), CL_INVALID_ARG_INDEX);
  if (arg_value != nullptr && !kernel->owner->svm().contains(arg_value)) {
    log::warning("clSetKernelArgMemPointerINTEL is refused for ordinary memory, which the service cannot reach");
    return CL_INVALID_ARG_VALUE;
  }
  return manual::clSetKernelArgSVMPointer(kernel, arg_index, arg_value);
}

cl_int manual::clEnqueueMemFillINTEL(cl_command_queue command_queue, void* dst_ptr, const void* pattern,
                                     size_t pattern_size, size_t size, cl_uint num_events_in_wait_list,
                                     const cl_event* event_wait_list, cl_event* event) {
  check_usm_queue(command_queue);
  require(dst_ptr != nullptr && pattern != nullptr && std::has_single_bit(pattern_size), CL_INVALID_VALUE);
  if (size == 0)
    return enqueue_nothing(CL_COMMAND_MEMFILL_INTEL,
                           {command_queue, CL_FALSE, num_events_in_wait_list, event_wait_list, event});
  return as_command(CL_COMMAND_MEMFILL_INTEL, event,
                    manual::clEnqueueSVMMemFill(command_queue, dst_ptr, pattern, pattern_size, size,
                                                num_events_in_wait_list, event_wait_list, event));
}

cl_int manual::clEnqueueMemsetINTEL(cl_command_queue command_queue, void* dst_ptr, cl_int value, size_t size,
                                    cl_uint num_events_in_wait_list, const cl_event* event_wait_list, cl_event* event) {
  const auto byte = static_cast<unsigned char>(value);
  return manual::clEnqueueMemFillINTEL(command_queue, dst_ptr, &byte, sizeof byte, size, num_events_in_wait_list,
                                       event_wait_list, event);
}

cl_int manual::clEnqueueMemcpyINTEL(cl_command_queue command_queue, cl_bool blocking, void* dst_ptr,
                                    const void* src_ptr, size_t size, cl_uint num_events_in_wait_list,
                                    const cl_event* event_wait_list, cl_event* event) {
  check_usm_queue(command_queue);
  if (size == 0 && dst_ptr != nullptr && src_ptr != nullptr)
    return enqueue_nothing(CL_COMMAND_MEMCPY_INTEL,
                           {command_queue, blocking, num_events_in_wait_list, event_wait_list, event});
  return as_command(CL_COMMAND_MEMCPY_INTEL, event,
                    manual::clEnqueueSVMMemcpy(command_queue, blocking, dst_ptr, src_ptr, size, num_events_in_wait_list,
                                               event_wait_list, event));
}

// The memory is the host's and the device's alike, so these two hints have nothing to act on.
cl_int manual::clEnqueueMigrateMemINTEL(cl_command_queue command_queue, const void* ptr, size_t size,
                                        cl_mem_migration_flags flags, cl_uint num_events_in_wait_list,
                                        const cl_event* event_wait_list, cl_event* event) {
  check_usm_queue(command_queue);
  constexpr cl_mem_migration_flags kKnown = CL_MIGRATE_MEM_OBJECT_HOST | CL_MIGRATE_MEM_OBJECT_CONTENT_UNDEFINED;
  require(command_queue->owner->svm().contains(ptr, size) && flags != 0 && (flags & ~kKnown) == 0, CL_INVALID_VALUE);
  return enqueue_nothing(CL_COMMAND_MIGRATEMEM_INTEL,
                         {command_queue, CL_FALSE, num_events_in_wait_list, event_wait_list, event});
}

cl_int manual::clEnqueueMemAdviseINTEL(cl_command_queue command_queue, const void* ptr, size_t size,
                                       cl_mem_advice_intel /*advice*/, cl_uint num_events_in_wait_list,
                                       const cl_event* event_wait_list, cl_event* event) {
  check_usm_queue(command_queue);
  require(command_queue->owner->svm().contains(ptr, size), CL_INVALID_VALUE);
  return enqueue_nothing(CL_COMMAND_MEMADVISE_INTEL,
                         {command_queue, CL_FALSE, num_events_in_wait_list, event_wait_list, event});
}

}  // namespace calrun::shim::opencl
