// Attributes, parameters and occupancy of functions and kernels.

#include "tests/cuda/driver/modules.h"

namespace calrun::test_driver {
namespace {

int attribute_or_default(const FunctionAttributes& attributes, CUfunction_attribute which) {
  require(static_cast<unsigned>(which) < CU_FUNC_ATTRIBUTE_MAX);
  if (const auto found = attributes.find(which); found != attributes.end()) return found->second;
  switch (which) {
    case CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK:
      return kMaxThreadsPerBlock;
    case CU_FUNC_ATTRIBUTE_NUM_REGS:
      return 16;
    case CU_FUNC_ATTRIBUTE_PTX_VERSION:
    case CU_FUNC_ATTRIBUTE_BINARY_VERSION:
      return kArchitecture;
    case CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES:
      return kSharedPerBlock;
    case CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT:
      return CU_SHAREDMEM_CARVEOUT_DEFAULT;
    default:
      return 0;
  }
}

void set_function_attribute(FunctionAttributes& attributes, CUfunction_attribute which, int value) {
  require(which >= CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES && which < CU_FUNC_ATTRIBUTE_MAX);
  require(which != CU_FUNC_ATTRIBUTE_CLUSTER_SIZE_MUST_BE_SET);
  const bool carveout = which == CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT;
  require(carveout ? value >= -1 && value <= 100 : value >= 0 && value <= kSharedPerBlockOptIn);
  attributes[which] = value;
}

void describe_parameter(const Parameters& parameters, size_t index, size_t* offset, size_t* size) {
  require(index < parameters.size());
  required(offset) = parameters[index].offset;
  set_optional(size, parameters[index].size);
}

}  // namespace

int Function::attribute(CUfunction_attribute which) const {
  const bool inherited = kernel && !attributes.contains(which);
  return attribute_or_default(inherited ? kernel->attributes[owner->device.ordinal] : attributes, which);
}

const Parameters& parameters_of(const Code& code, const std::string& name) {
  const Parameters& declared = code.kernels.at(name);
  const Twin* twin = find_twin(name, declared);
  require(twin || accepts_foreign_code(), CUDA_ERROR_NOT_SUPPORTED);
  return twin ? twin->parameters : declared;
}

bool is_block_shape(size_t x, size_t y, size_t z) {
  return x > 0 && y > 0 && z > 0 && z <= 64 && x * y <= kMaxThreadsPerBlock / z;
}

int resident_blocks(const Function& function, int threads, size_t shared_size) {
  require(threads > 0);
  const size_t shared_limit = function.attribute(CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES);
  if (threads > kMaxThreadsPerBlock || shared_size > shared_limit) return 0;
  return static_cast<int>(
      std::min<size_t>({kMaxBlocksPerMultiprocessor, kMaxThreadsPerMultiprocessor / round_up(threads, 32),
                        kSharedPerMultiprocessor / (shared_size + kReservedSharedPerBlock)}));
}

void cuFuncGetAttribute(int* value, CUfunction_attribute which, CUfunction function) {
  required(value) = lookup<Function>(function)->attribute(which);
}

void cuFuncSetAttribute(CUfunction function, CUfunction_attribute which, int value) {
  set_function_attribute(lookup<Function>(function)->attributes, which, value);
}

void cuKernelGetAttribute(int* value, CUfunction_attribute which, CUkernel kernel, CUdevice device) {
  required(value) = attribute_or_default(lookup<Kernel>(kernel)->attributes[device_at(device).ordinal], which);
}

void cuKernelSetAttribute(CUfunction_attribute which, int value, CUkernel kernel, CUdevice device) {
  set_function_attribute(lookup<Kernel>(kernel)->attributes[device_at(device).ordinal], which, value);
}

// These are hints that nothing reads back.
void cuFuncSetCacheConfig(CUfunction function, CUfunc_cache config) {
  lookup<Function>(function);
  require_flags(config, CU_FUNC_CACHE_PREFER_EQUAL);
}

void cuKernelSetCacheConfig(CUkernel kernel, CUfunc_cache config, CUdevice device) {
  lookup<Kernel>(kernel);
  device_at(device);
  require_flags(config, CU_FUNC_CACHE_PREFER_EQUAL);
}

void cuFuncSetSharedMemConfig(CUfunction function, CUsharedconfig config) {
  lookup<Function>(function);
  require(static_cast<unsigned>(config) <= CU_SHARED_MEM_CONFIG_EIGHT_BYTE_BANK_SIZE);
}

// Only cuLaunch and cuLaunchGrid read these two, and they are left out. cuLaunchKernel overwrites both.
void cuFuncSetBlockShape(CUfunction function, int x, int y, int z) {
  lookup<Function>(function);
  require(std::min({x, y, z}) > 0 && is_block_shape(x, y, z));
}

void cuFuncSetSharedSize(CUfunction function, unsigned size) {
  const unsigned limit = lookup<Function>(function)->attribute(CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES);
  require(size <= limit);
}

void cuFuncGetModule(CUmodule* module, CUfunction function) {
  required(module) = lookup<Function>(function)->module->handle();
}

void cuFuncGetName(const char** name, CUfunction function) {
  required(name) = lookup<Function>(function)->name.c_str();
}

void cuKernelGetName(const char** name, CUkernel kernel) { required(name) = lookup<Kernel>(kernel)->name.c_str(); }

void cuFuncGetParamInfo(CUfunction handle, size_t index, size_t* offset, size_t* size) {
  const auto function = lookup<Function>(handle);
  describe_parameter(parameters_of(function->module->code, function->name), index, offset, size);
}

void cuKernelGetParamInfo(CUkernel handle, size_t index, size_t* offset, size_t* size) {
  const auto kernel = lookup<Kernel>(handle);
  describe_parameter(parameters_of(kernel->library->code, kernel->name), index, offset, size);
}

void cuFuncIsLoaded(CUfunctionLoadingState* state, CUfunction function) {
  const bool loaded = lookup<Function>(function)->loaded;
  required(state) = loaded ? CU_FUNCTION_LOADING_STATE_LOADED : CU_FUNCTION_LOADING_STATE_UNLOADED;
}

void cuFuncLoad(CUfunction function) { lookup<Function>(function)->loaded = true; }

void cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int* blocks, CUfunction function, int threads,
                                                          size_t shared_size, unsigned flags) {
  require_flags(flags, CU_OCCUPANCY_DISABLE_CACHING_OVERRIDE);
  required(blocks) = resident_blocks(*function_or_kernel(function), threads, shared_size);
}

void cuOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, CUfunction function, int threads, size_t shared_size) {
  required(blocks) = resident_blocks(*function_or_kernel(function), threads, shared_size);
}

void cuOccupancyMaxPotentialBlockSizeWithFlags(int* grid_size, int* block_size, CUfunction handle,
                                               CUoccupancyB2DSize shared_size_for, size_t shared_size, int limit,
                                               unsigned flags) {
  const auto function = function_or_kernel(handle);
  require(grid_size && block_size && limit >= 0);
  require_flags(flags, CU_OCCUPANCY_DISABLE_CACHING_OVERRIDE);
  if (limit == 0 || limit > kMaxThreadsPerBlock) limit = kMaxThreadsPerBlock;
  int best_blocks = 0;
  int best_threads = 0;
  for (int threads = limit; threads > 0; threads = (threads - 1) / 32 * 32) {
    if (shared_size_for) {
      const Unlocked unlocked;
      shared_size = shared_size_for(threads);
    }
    const int blocks = resident_blocks(*function, threads, shared_size);
    if (blocks * threads <= best_blocks * best_threads) continue;
    best_blocks = blocks;
    best_threads = threads;
  }
  *grid_size = best_blocks * kMultiprocessors;
  *block_size = best_threads;
}

void cuOccupancyMaxPotentialBlockSize(int* grid_size, int* block_size, CUfunction function,
                                      CUoccupancyB2DSize shared_size_for, size_t shared_size, int limit) {
  test_driver::cuOccupancyMaxPotentialBlockSizeWithFlags(grid_size, block_size, function, shared_size_for, shared_size,
                                                         limit, 0);
}

void cuOccupancyAvailableDynamicSMemPerBlock(size_t* size, CUfunction handle, int blocks, int threads) {
  const auto function = function_or_kernel(handle);
  require(blocks > 0 && blocks <= resident_blocks(*function, threads, 0));
  required(size) = std::min(kSharedPerMultiprocessor / blocks - kReservedSharedPerBlock,
                            function->attribute(CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES));
}

void cuOccupancyMaxPotentialClusterSize(int* size, CUfunction function, const CUlaunchConfig* config) {
  function_or_kernel(function);
  require(config);
  required(size) = kPortableClusterSize;
}

void cuOccupancyMaxActiveClusters(int* clusters, CUfunction function, const CUlaunchConfig* config) {
  const unsigned threads = required(config).blockDimX * config->blockDimY * config->blockDimZ;
  const int blocks = resident_blocks(*function_or_kernel(function), threads, config->sharedMemBytes);
  unsigned size = 0;
  for (const auto& [id, padding, value] : std::span(config->attrs, config->numAttrs)) {
    if (id == CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION)
      size = value.clusterDim.x * value.clusterDim.y * value.clusterDim.z;
  }
  require(size > 0 && size <= kPortableClusterSize, CUDA_ERROR_INVALID_CLUSTER_SIZE);
  required(clusters) = blocks * kMultiprocessors / size;
}

}  // namespace calrun::test_driver
