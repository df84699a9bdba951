// Makes a CPU's SVM and USM look like a card's: nothing is fine-grained, so a client reaches none of the driver's
// pages. Host USM takes the caller's, as on Intel's GPU driver, unless CAL_TEST_OWN_HOST_PAGES is set.
// With CAL_TEST_GPU_MEGABYTES, the device says that it is a GPU of that size.

#include <mutex>
#include <set>
#include <string_view>

#include "tests/opencl/layers/layer.h"

namespace {

constexpr cl_mem_properties_intel kUseHostPointer = 0x1000F;

decltype(&clHostMemAllocINTEL) allocate_below;
decltype(&clMemFreeINTEL) free_below;
std::mutex mutex;
std::set<void*> taken;

// A CPU can use any pages as they are.
void* allocate_on_host(cl_context context, const cl_mem_properties_intel* properties, size_t size, cl_uint alignment,
                       cl_int* status) {
  if (properties == nullptr || properties[0] != kUseHostPointer || getenv("CAL_TEST_OWN_HOST_PAGES") != nullptr)
    return allocate_below(context, properties, size, alignment, status);
  const std::lock_guard lock(mutex);
  *status = CL_SUCCESS;
  return *taken.insert(reinterpret_cast<void*>(properties[1])).first;
}

cl_int free_any(cl_context context, void* start) {
  const std::lock_guard lock(mutex);
  return taken.erase(start) != 0 ? CL_SUCCESS : free_below(context, start);
}

template <class Function>
void* in_place_of(void* found, Function& kept, Function own) {
  kept = reinterpret_cast<Function>(found);
  return found != nullptr ? reinterpret_cast<void*>(own) : nullptr;
}

}  // namespace

void install_layer(cl_icd_dispatch& own) {
  own.clGetDeviceInfo = [](cl_device_id device, cl_device_info query, size_t room, void* value, size_t* size) {
    const cl_int status = below->clGetDeviceInfo(device, query, room, value, size);
    if (status != CL_SUCCESS || value == nullptr) return status;
    if (const char* megabytes = getenv("CAL_TEST_GPU_MEGABYTES")) {
      if (query == CL_DEVICE_TYPE) *static_cast<cl_device_type*>(value) = CL_DEVICE_TYPE_GPU;
      if (query == CL_DEVICE_GLOBAL_MEM_SIZE)
        *static_cast<cl_ulong*>(value) = std::strtoul(megabytes, nullptr, 10) << 20;
    }
    if (query == CL_DEVICE_HOST_UNIFIED_MEMORY) *static_cast<cl_bool*>(value) = CL_FALSE;
    if (query == CL_DEVICE_SVM_CAPABILITIES) *static_cast<cl_bitfield*>(value) &= CL_DEVICE_SVM_COARSE_GRAIN_BUFFER;
    return status;
  };
  own.clGetExtensionFunctionAddressForPlatform = [](cl_platform_id platform, const char* name) {
    void* found = below->clGetExtensionFunctionAddressForPlatform(platform, name);
    if (std::string_view(name) == "clHostMemAllocINTEL") return in_place_of(found, allocate_below, allocate_on_host);
    return std::string_view(name) == "clMemFreeINTEL" ? in_place_of(found, free_below, free_any) : found;
  };
}
