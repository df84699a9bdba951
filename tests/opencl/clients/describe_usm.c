// Prints what a device says of SVM and USM, and the codes of good and bad calls. It checks no data, so it also suits a
// driver that runs nothing.

#define CL_TARGET_OPENCL_VERSION 300
#include <CL/cl_ext.h>
#include <stdio.h>

#define FIND(name) name##_fn name = (name##_fn)clGetExtensionFunctionAddressForPlatform(platform, #name)
#define SHOW(value) printf("%s: %ld\n", #value, (long)(value))

int main(void) {
  cl_platform_id platform = NULL;
  cl_device_id device = NULL;
  cl_int status = clGetPlatformIDs(1, &platform, NULL);
  SHOW(clGetDeviceIDs(platform, CL_DEVICE_TYPE_GPU, 1, &device, NULL));
  cl_context context = clCreateContext(NULL, 1, &device, NULL, NULL, NULL);
  cl_command_queue queue = clCreateCommandQueueWithProperties(context, device, NULL, NULL);
  const char* source = "kernel void add(global int* data) { ++data[get_global_id(0)]; }";
  cl_program program = clCreateProgramWithSource(context, 1, &source, NULL, NULL);
  SHOW(clBuildProgram(program, 0, NULL, NULL, NULL, NULL));
  cl_kernel kernel = clCreateKernel(program, "add", NULL);
  FIND(clDeviceMemAllocINTEL);
  FIND(clSharedMemAllocINTEL);
  FIND(clHostMemAllocINTEL);
  FIND(clMemBlockingFreeINTEL);
  FIND(clGetMemAllocInfoINTEL);
  FIND(clSetKernelArgMemPointerINTEL);
  FIND(clEnqueueMemcpyINTEL);
  FIND(clEnqueueMemFillINTEL);
  FIND(clEnqueueMigrateMemINTEL);
  FIND(clEnqueueMemAdviseINTEL);

  cl_bitfield bits = 0;
  SHOW((clGetDeviceInfo(device, CL_DEVICE_DEVICE_MEM_CAPABILITIES_INTEL, sizeof bits, &bits, NULL), bits));
  SHOW((clGetDeviceInfo(device, CL_DEVICE_SINGLE_DEVICE_SHARED_MEM_CAPABILITIES_INTEL, sizeof bits, &bits, NULL), bits));
  SHOW((clGetDeviceInfo(device, CL_DEVICE_HOST_MEM_CAPABILITIES_INTEL, sizeof bits, &bits, NULL), bits));
  int own[64] = {0};
  const size_t items = 64;
  void* all[] = {clDeviceMemAllocINTEL(context, device, NULL, sizeof own, 0, NULL),
                 clSharedMemAllocINTEL(context, device, NULL, sizeof own, 0, NULL),
                 clHostMemAllocINTEL(context, NULL, sizeof own, 0, NULL)};
  for (int kind = 0; kind < 3; ++kind) {
    int* data = all[kind];
    printf("kind %d: %s\n", kind, data != NULL ? "made" : "refused");
    if (data == NULL) continue;
    cl_uint type = 0;
    size_t size = 0;
    cl_event event = NULL;
    SHOW((clGetMemAllocInfoINTEL(context, data + 9, CL_MEM_ALLOC_TYPE_INTEL, sizeof type, &type, NULL), type));
    SHOW((clGetMemAllocInfoINTEL(context, data + 9, CL_MEM_ALLOC_SIZE_INTEL, sizeof size, &size, NULL), size));
    SHOW(clEnqueueMemcpyINTEL(queue, CL_FALSE, data, own, sizeof own, 0, NULL, &event));
    SHOW((clGetEventInfo(event, CL_EVENT_COMMAND_TYPE, sizeof type, &type, NULL), type));
    SHOW(clEnqueueMemFillINTEL(queue, data, own, 4, 8, 0, NULL, NULL));
    SHOW(clEnqueueMemFillINTEL(queue, data, own, 3, 6, 0, NULL, NULL));
    SHOW(clEnqueueMigrateMemINTEL(queue, data, 8, 0, 0, NULL, NULL));
    SHOW(clEnqueueMemAdviseINTEL(queue, data, 8, 0, 0, NULL, NULL));
    SHOW(clSetKernelArgMemPointerINTEL(kernel, 0, data));
    SHOW(clSetKernelArgMemPointerINTEL(kernel, 1, data));
    SHOW(clSetKernelExecInfo(kernel, CL_KERNEL_EXEC_INFO_USM_PTRS_INTEL, sizeof data, &data));
    SHOW(clEnqueueNDRangeKernel(queue, kernel, 1, NULL, &items, NULL, 0, NULL, NULL));
    SHOW(clEnqueueMemcpyINTEL(queue, CL_TRUE, data + 32, data, 8, 0, NULL, NULL));
    SHOW(clEnqueueMemcpyINTEL(queue, CL_TRUE, own, data, sizeof own, 0, NULL, NULL));
    if (kind != 0) data[0] = 1;
    SHOW(clMemBlockingFreeINTEL(context, data));
  }
  SHOW(clMemBlockingFreeINTEL(context, own));
  SHOW((clDeviceMemAllocINTEL(context, device, NULL, (size_t)1 << 50, 0, &status), status));
  SHOW((clSharedMemAllocINTEL(context, device, (cl_mem_properties_intel[]){12345, 1, 0}, 4, 0, &status), status));

  int* coarse = clSVMAlloc(context, CL_MEM_READ_WRITE, sizeof own, 0);
  SHOW(clEnqueueSVMMap(queue, CL_TRUE, CL_MAP_WRITE, coarse, sizeof own, 0, NULL, NULL));
  coarse[63] = 1;
  SHOW(clEnqueueSVMUnmap(queue, coarse, 0, NULL, NULL));
  SHOW(clSetKernelArgSVMPointer(kernel, 0, coarse));
  SHOW(clEnqueueNDRangeKernel(queue, kernel, 1, NULL, &items, NULL, 0, NULL, NULL));

  cl_int (*find)(cl_device_id, cl_program, const char*, size_t*, void**) =
      clGetExtensionFunctionAddressForPlatform(platform, "clGetDeviceGlobalVariablePointerINTEL");
  void* total = NULL;
  size_t size = 0;
  SHOW(find(device, program, "missing", &size, &total));
  SHOW(clFinish(queue));
  clSVMFree(context, coarse);
  return 0;
}
