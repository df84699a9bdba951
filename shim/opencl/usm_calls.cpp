// The entry points of cl_intel_unified_shared_memory.

#include <unistd.h>

#include <bit>

#include "protocol/base/log.h"
#include "protocol/base/rounding.h"
#include "protocol/ipc/fields.h"
#include "shim/opencl/capabilities.h"
#include "shim/opencl/chain.h"

namespace calrun::shim::opencl {
namespace {

// The driver's verdict on an allocation that the shim then carves from pages of its own.
void try_in_driver(const NewAllocation& order, const cl_mem_properties_intel* properties) {
  Call call(Op::kTryUsm);
  put(call.out(), order.context, order.device);
  call.put_properties(properties);
  call.put_value(static_cast<cl_unified_shared_memory_type_intel>(order.usm_type));
  call.put_value(static_cast<cl_uint>(order.alignment));
  // Any small size has the same status.
  const ValidationKey key =
      ValidationKey().add(call.out().bytes()).add(order.size == 0 ? 0 : std::max(order.size, size_t{1} << 20));
  call.put_value(order.size);
  ValidatedKeys& validated = call.client().connection.validated();
  if (validated.contains(key)) return;
  call.send();
  validated.add(key);
}

// False for what the driver allocates itself.
bool is_carved(cl_unified_shared_memory_type_intel type, cl_context context, cl_device_id device) {
  if (type == CL_MEM_TYPE_HOST_INTEL || shares_pages(context)) return true;
  if (type == CL_MEM_TYPE_DEVICE_INTEL) return false;
  if (device == nullptr && context->devices.size() > 1) return true;
  return !migrates_shared_usm(device != nullptr ? device : context->devices[0].get());
}

void* allocate_usm(cl_unified_shared_memory_type_intel type, cl_context context, cl_device_id device,
                   const cl_mem_properties_intel* properties, size_t size, cl_uint alignment) {
  Client& client = *check(context).owner;
  for (const auto& member : context->devices) require(offers_usm(member.get()), kNotSupported);
  const NewAllocation order{context->id, device != nullptr ? check(device).id : ObjectId(), type, 0, size, alignment};
  UnifiedMemory::Facts facts{0, size, type, 0, device, context->id};
  for (size_t i = 0; i < length_of(properties); i += 2) {
    if (properties[i] == CL_MEM_ALLOC_FLAGS_INTEL) facts.flags = properties[i + 1];
  }
  if (is_carved(type, context, device)) {
    try_in_driver(order, properties);
    // Blocks are aligned to their size, up to a page.
    const size_t slack = alignment > static_cast<cl_uint>(getpagesize()) ? alignment : 0;
    const size_t room = std::max<size_t>(size, alignment) + slack;
    if (!has_host_usm(context->devices[0].get()))
      refuse("host USM", "this driver cannot take another process's pages for it");
    facts.storage = shares_pages(context) ? client.svm().allocate(context, room)
                                          : client.device_memory().allocate_on_host(context, room);
    facts.start = slack == 0 ? number_of(facts.storage) : rounded_up(number_of(facts.storage), slack);
  } else {
    require(size != 0, CL_INVALID_BUFFER_SIZE);
    facts.storage = client.device_memory().allocate(order, properties);
    facts.start = number_of(facts.storage);
  }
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
  client.free_svm(facts.storage);
  return CL_SUCCESS;
}

void check_usm_queue(cl_command_queue queue) { require(offers_usm(check(queue).device), kNotSupported); }

cl_int as_command(cl_command_type type, cl_event* event, cl_int status) {
  if (status == CL_SUCCESS && event != nullptr) (*event)->type = type;
  return status;
}

// False for ordinary memory, and where the pages are the host's and the device's alike. A hint then has nothing to act
// on.
bool takes_hints(cl_command_queue queue, const void* start, size_t size) {
  check_usm_queue(queue);
  Client& client = *queue->owner;
  require(shares_pages(queue->device) ? client.is_svm(start, size) : start != nullptr, CL_INVALID_VALUE);
  return client.device_memory().find(start, size) != nullptr;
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
  if (arg_value != nullptr && !kernel->owner->is_svm(arg_value)) {
    log::warning("clSetKernelArgMemPointerINTEL is refused for ordinary memory, which the service cannot reach");
    return CL_INVALID_ARG_VALUE;
  }
  return manual::clSetKernelArgSVMPointer(kernel, arg_index, arg_value);
}

cl_int manual::clEnqueueMemFillINTEL(cl_command_queue command_queue, void* dst_ptr, const void* pattern,
                                     size_t pattern_size, size_t size, cl_uint num_events_in_wait_list,
                                     const cl_event* event_wait_list, cl_event* event) {
  check_usm_queue(command_queue);
  require(dst_ptr != nullptr && pattern != nullptr && pattern_size != 0, CL_INVALID_VALUE);
  // Intel's GPU driver takes other sizes too.
  require(std::has_single_bit(pattern_size) || !shares_pages(command_queue->device), CL_INVALID_VALUE);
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

cl_int manual::clEnqueueMigrateMemINTEL(cl_command_queue command_queue, const void* ptr, size_t size,
                                        cl_mem_migration_flags flags, cl_uint num_events_in_wait_list,
                                        const cl_event* event_wait_list, cl_event* event) {
  if (takes_hints(command_queue, ptr, size))
    return forward::clEnqueueMigrateMemINTEL(command_queue, ptr, size, flags, num_events_in_wait_list, event_wait_list,
                                             event);
  constexpr cl_mem_migration_flags kKnown = CL_MIGRATE_MEM_OBJECT_HOST | CL_MIGRATE_MEM_OBJECT_CONTENT_UNDEFINED;
  require((flags != 0 || !shares_pages(command_queue->device)) && (flags & ~kKnown) == 0, CL_INVALID_VALUE);
  return enqueue_nothing(CL_COMMAND_MIGRATEMEM_INTEL,
                         {command_queue, CL_FALSE, num_events_in_wait_list, event_wait_list, event});
}

cl_int manual::clEnqueueMemAdviseINTEL(cl_command_queue command_queue, const void* ptr, size_t size,
                                       cl_mem_advice_intel advice, cl_uint num_events_in_wait_list,
                                       const cl_event* event_wait_list, cl_event* event) {
  if (takes_hints(command_queue, ptr, size))
    return forward::clEnqueueMemAdviseINTEL(command_queue, ptr, size, advice, num_events_in_wait_list, event_wait_list,
                                            event);
  return enqueue_nothing(CL_COMMAND_MEMADVISE_INTEL,
                         {command_queue, CL_FALSE, num_events_in_wait_list, event_wait_list, event});
}

cl_int manual::clGetDeviceGlobalVariablePointerINTEL(cl_device_id device, cl_program program, const char* name,
                                                     size_t* size_ret, void** pointer_ret) {
  Call call(Op::kFindVariable);
  call.put_handle(device);
  call.put_handle(program);
  require(pointer_ret != nullptr, CL_INVALID_ARG_VALUE);
  call.put_string(name);
  call.send();
  const auto start = call.reply().get<uint64_t>();
  const auto size = call.reply().get<size_t>();
  call.client().device_memory().add_variable(start, size);
  set_if_given(size_ret, size);
  *pointer_ret = reinterpret_cast<void*>(start);
  return CL_SUCCESS;
}

}  // namespace calrun::shim::opencl
