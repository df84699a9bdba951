// The calls that allocate and free device memory.

#include "protocol/ipc/fields.h"
#include "shim/opencl/direct/hooks.h"
#include "shim/opencl/direct/process.h"

namespace calrun::shim::opencl {
namespace {

// A forked child has none of its parent's charges.
void CL_CALLBACK end_charge(cl_mem memory, void* /*data*/) {
  if (DirectProcess* process = PerProcess<DirectProcess>::find()) process->objects.erase(number_of(memory));
}

void* allocate_charged(VendorCall<void*> call, SharedDevice& device, size_t size) {
  DirectProcess& process = DirectProcess::get();
  Charge charge = process.tenant.charge(device, size, CL_OUT_OF_RESOURCES);
  void* start = call();
  if (start != nullptr) process.allocations.add(number_of(start), std::move(charge));
  return start;
}

// Each platform has its own.
template <class Function>
Function extension_for(cl_context context, const char* name) {
  auto* device = info_array<cl_device_id>(vendor.clGetContextInfo, context, CL_CONTEXT_DEVICES).at(0);
  void* function = vendor.clGetExtensionFunctionAddressForPlatform(
      info<cl_platform_id>(vendor.clGetDeviceInfo, device, CL_DEVICE_PLATFORM), name);
  require(function != nullptr, kNotSupported);
  return reinterpret_cast<Function>(function);
}

template <const char* const& ObjectId>
void* allocate_unified(cl_context context, cl_device_id device, const cl_mem_properties_intel* properties, size_t size,
                       cl_uint alignment, cl_int* status) {
  return guard<void*>(ObjectId, status, [&] {
    const auto allocate = extension_for<decltype(&::clDeviceMemAllocINTEL)>(context, ObjectId);
    return allocate_charged([&] { return allocate(context, device, properties, size, alignment, status); },
                            DirectProcess::get().device(context), size);
  });
}

template <const char* const& ObjectId>
cl_int free_unified(cl_context context, void* start) {
  return guard<cl_int>(ObjectId, nullptr, [&] {
    const auto free = extension_for<decltype(&::clMemFreeINTEL)>(context, ObjectId);
    return per_process<DirectProcess>().allocations.free(number_of(start), [&] { return free(context, start); });
  });
}

constexpr const char* kDeviceAlloc = "clDeviceMemAllocINTEL";
constexpr const char* kSharedAlloc = "clSharedMemAllocINTEL";
constexpr const char* kFree = "clMemFreeINTEL";
constexpr const char* kBlockingFree = "clMemBlockingFreeINTEL";
constexpr const char* kCreateBuffer = "clCreateBufferWithPropertiesINTEL";

cl_mem create_buffer_with_properties(cl_context context, const cl_mem_properties_intel* properties, cl_mem_flags flags,
                                     size_t size, void* host, cl_int* status) {
  return guard<cl_mem>(kCreateBuffer, status, [&] {
    const auto create = extension_for<decltype(&create_buffer_with_properties)>(context, kCreateBuffer);
    return hook::create_memory([&] { return create(context, properties, flags, size, host, status); }, context);
  });
}

}  // namespace

// Only the driver knows an image's size, and most allocate nothing before the first use.
cl_mem hook::create_memory(VendorCall<cl_mem> call, cl_context context) {
  DirectProcess& process = DirectProcess::get();
  cl_mem memory = call();
  if (memory == nullptr) return nullptr;
  try {
    const auto query = vendor.clGetMemObjectInfo;
    if (info<cl_mem>(query, memory, CL_MEM_ASSOCIATED_MEMOBJECT) != nullptr) return memory;
    if (cl_bool is_svm = CL_FALSE;
        query(memory, CL_MEM_USES_SVM_POINTER, sizeof is_svm, &is_svm, nullptr) == CL_SUCCESS && is_svm != CL_FALSE)
      return memory;
    Charge charge = process.tenant.charge(process.device(context), info<size_t>(query, memory, CL_MEM_SIZE),
                                          CL_MEM_OBJECT_ALLOCATION_FAILURE);
    require_success(vendor.clSetMemObjectDestructorCallback(memory, end_charge, nullptr));
    process.objects.add(number_of(memory), std::move(charge));
    return memory;
  } catch (const std::exception&) {
    vendor.clReleaseMemObject(memory);
    throw;
  }
}

void* hook::allocate(VendorCall<void*> call, cl_context context, size_t size) {
  return allocate_charged(call, DirectProcess::get().device(context), size);
}

void hook::free(VendorCall<void> call, void* start) {
  per_process<DirectProcess>().allocations.free(number_of(start), [&] { return call(), 0; });
}

// A function of the program's frees them by clSVMFree, if at all.
cl_int hook::free_in_queue(Call call, cl_uint count, void** starts, bool has_own_function) {
  const cl_int status = call();
  for (void* start : std::span(starts, status == CL_SUCCESS && !has_own_function ? count : 0))
    per_process<DirectProcess>().allocations.erase(number_of(start));
  return status;
}

void* hook::find_extension(VendorCall<void*> call, const char* name) {
  // Another loader has taken the front for a driver.
  if (name != nullptr && std::string_view(name) == kDriversEntry) return nullptr;
  void* function = call();
  if (function == nullptr || name == nullptr) return function;
  for (const auto& [hooked, own] : {std::pair(kDeviceAlloc, reinterpret_cast<void*>(allocate_unified<kDeviceAlloc>)),
                                    std::pair(kSharedAlloc, reinterpret_cast<void*>(allocate_unified<kSharedAlloc>)),
                                    std::pair(kFree, reinterpret_cast<void*>(free_unified<kFree>)),
                                    std::pair(kBlockingFree, reinterpret_cast<void*>(free_unified<kBlockingFree>)),
                                    std::pair(kCreateBuffer, reinterpret_cast<void*>(create_buffer_with_properties))}) {
    if (std::string_view(name) == hooked) return own;
  }
  return function;
}

}  // namespace calrun::shim::opencl
