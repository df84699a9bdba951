#pragma once

// The hooks that protocol/opencl/spec.toml names. Each makes the loader's call, and may throw a Failure in its place.

#include "shim/direct/client.h"
#include "shim/opencl/entry.h"

namespace calrun::shim::opencl::hook {

using Call = VendorCall<cl_int>;

// process.cpp
cl_int list_platforms(Call call, cl_uint room, cl_platform_id* platforms, cl_uint* count);
cl_int list_devices(Call call, cl_platform_id platform, cl_device_type type, cl_uint room, cl_device_id* devices,
                    cl_uint* count);
cl_int describe_device(Call call, cl_device_info name, void* value);
cl_context create_context(VendorCall<cl_context> call);
cl_context create_context(VendorCall<cl_context> call, const cl_context_properties* properties, cl_device_type type,
                          void (*notify)(const char*, const void*, size_t, void*), void* user_data, cl_int* status);

// memory_hooks.cpp
cl_mem create_memory(VendorCall<cl_mem> call, cl_context context);
void* allocate(VendorCall<void*> call, cl_context context, size_t size);
void free(VendorCall<void> call, void* start);
cl_int free_in_queue(Call call, cl_uint count, void** starts, bool has_own_function);
void* find_extension(VendorCall<void*> call, const char* name);

// work_hooks.cpp
cl_int launch(Call call, cl_command_queue queue, cl_kernel kernel = nullptr);
cl_int wait(Call call);
cl_int release_queue(Call call);
cl_int copy(Call call, size_t bytes, cl_bool blocks = CL_FALSE);
cl_int copy(Call call, const size_t* region, cl_bool blocks = CL_FALSE, cl_mem image = nullptr);

}  // namespace calrun::shim::opencl::hook
