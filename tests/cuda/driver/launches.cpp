#include "tests/cuda/driver/modules.h"

namespace calrun::test_driver {
namespace {

struct KernelArguments {
  std::vector<std::byte> bytes;
  std::vector<void*> pointers;
};

void copy_from_extra(std::vector<std::byte>& bytes, void** extra) {
  const void* buffer = nullptr;
  const size_t* size = nullptr;
  for (; *extra != CU_LAUNCH_PARAM_END; extra += 2) {
    require(*extra == CU_LAUNCH_PARAM_BUFFER_POINTER || *extra == CU_LAUNCH_PARAM_BUFFER_SIZE);
    if (*extra == CU_LAUNCH_PARAM_BUFFER_POINTER) buffer = extra[1];
    if (*extra == CU_LAUNCH_PARAM_BUFFER_SIZE) size = static_cast<const size_t*>(extra[1]);
  }
  if (bytes.empty()) return;
  require(buffer && size && *size >= bytes.size());
  memcpy(bytes.data(), buffer, bytes.size());
}

std::shared_ptr<KernelArguments> copy_arguments(const Parameters& parameters, void** values, void** extra) {
  require(!(values && extra) && (values || extra || parameters.empty()));
  auto arguments = std::make_shared<KernelArguments>();
  arguments->bytes.resize(size_of(parameters));
  if (extra) copy_from_extra(arguments->bytes, extra);
  for (const auto& [offset, size] : parameters) {
    if (values) memcpy(&arguments->bytes[offset], &required(static_cast<const char*>(*values++)), size);
    arguments->pointers.push_back(&arguments->bytes[offset]);
  }
  return arguments;
}

void check_geometry(const Function& function, const CUDA_KERNEL_NODE_PARAMS_v3& launch) {
  const auto within = [](size_t value, size_t limit) { return value > 0 && value <= limit; };
  require(within(launch.gridDimX, INT32_MAX) && within(launch.gridDimY, UINT16_MAX) &&
          within(launch.gridDimZ, UINT16_MAX));
  require(is_block_shape(launch.blockDimX, launch.blockDimY, launch.blockDimZ));
  require(resident_blocks(function, launch.blockDimX * launch.blockDimY * launch.blockDimZ, launch.sharedMemBytes) > 0);
  const int cluster_width = function.attribute(CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_WIDTH);
  require(cluster_width == 0 || launch.gridDimX % cluster_width == 0, CUDA_ERROR_INVALID_CLUSTER_SIZE);
}

void launch_kernel(const CUlaunchConfig& config, CUfunction function, void** values, void** extra) {
  const auto stream = use_stream(config.hStream);
  Operation operation =
      kernel_operation({function, config.gridDimX, config.gridDimY, config.gridDimZ, config.blockDimX, config.blockDimY,
                        config.blockDimZ, config.sharedMemBytes, values, extra, nullptr, nullptr},
                       stream->owner);
  require(operation.context == stream->owner, CUDA_ERROR_INVALID_HANDLE);
  if (stream->capture) {
    operation.attributes[CU_LAUNCH_ATTRIBUTE_PRIORITY] = stream->attributes[CU_LAUNCH_ATTRIBUTE_PRIORITY];
  }
  std::vector<std::shared_ptr<Event>> events;
  require(config.attrs || config.numAttrs == 0);
  for (const auto& [id, padding, value] : std::span(config.attrs, config.numAttrs)) {
    if (id == CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_EVENT || id == CU_LAUNCH_ATTRIBUTE_LAUNCH_COMPLETION_EVENT) {
      // The two begin alike. Such an event may fire before the kernel ends, and need not.
      events.push_back(lookup<Event>(value.programmaticEvent.event));
      require(events.back()->flags & CU_EVENT_DISABLE_TIMING);
    } else if (id != CU_LAUNCH_ATTRIBUTE_IGNORE) {
      set_launch_attribute(operation, id, value);
    }
  }
  const Mark end = stream->submit(std::move(operation));
  for (const auto& event : events) record_event(*event, *stream, CU_EVENT_RECORD_DEFAULT);
  static const bool blocking = setting("CUDA_LAUNCH_BLOCKING") == "1";
  if (blocking && end) stream->owner->wait_for({end});
}

}  // namespace

Operation kernel_operation(const CUDA_KERNEL_NODE_PARAMS_v3& launch, Context* context_for_kernels) {
  const auto function =
      function_or_kernel(launch.func ? launch.func : reinterpret_cast<CUfunction>(launch.kern), context_for_kernels);
  check_geometry(*function, launch);
  const auto arguments =
      copy_arguments(parameters_of(function->module->code, function->name), launch.kernelParams, launch.extra);
  function->loaded = true;
  const std::set<std::string>& imports = function->module->code.imports;
  if (imports.contains("vprintf")) function->owner->state.frozen_limits.insert(CU_LIMIT_PRINTF_FIFO_SIZE);
  if (imports.contains("malloc")) function->owner->state.frozen_limits.insert(CU_LIMIT_MALLOC_HEAP_SIZE);

  Operation operation(CU_GRAPH_NODE_TYPE_KERNEL, function->owner);
  CUDA_KERNEL_NODE_PARAMS_v3& kept = operation.parameters.kernel = launch;
  kept.func = function->handle();
  kept.kern = function->kernel ? function->kernel->handle() : nullptr;
  kept.ctx = function->owner->handle();
  kept.kernelParams = arguments->pointers.data();
  kept.extra = nullptr;
  operation.run = [function, kept, arguments](Context&) { run_grid(*function, kept, arguments->bytes.data()); };
  return operation;
}

void set_launch_attribute(Operation& operation, CUlaunchAttributeID id, const CUlaunchAttributeValue& value) {
  const CUDA_KERNEL_NODE_PARAMS_v3& launch = operation.parameters.kernel;
  require(id > CU_LAUNCH_ATTRIBUTE_IGNORE && id < CU_LAUNCH_ATTRIBUTE_MAX);
  require(id != CU_LAUNCH_ATTRIBUTE_SYNCHRONIZATION_POLICY);
  require(id != CU_LAUNCH_ATTRIBUTE_DEVICE_UPDATABLE_KERNEL_NODE || !value.deviceUpdatableKernelNode.deviceUpdatable,
          CUDA_ERROR_NOT_SUPPORTED);
  if (id == CU_LAUNCH_ATTRIBUTE_COOPERATIVE && value.cooperative) {
    const size_t room = resident_blocks(*lookup<Function>(launch.func),
                                        launch.blockDimX * launch.blockDimY * launch.blockDimZ, launch.sharedMemBytes);
    require(size_t{launch.gridDimX} * launch.gridDimY * launch.gridDimZ <= room * kMultiprocessors,
            CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE);
  }
  if (const auto [x, y, z] = value.clusterDim; id == CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION && (x || y || z)) {
    require(x && y && z && size_t{x} * y * z <= kPortableClusterSize, CUDA_ERROR_INVALID_CLUSTER_SIZE);
    require(launch.gridDimX % x + launch.gridDimY % y + launch.gridDimZ % z == 0, CUDA_ERROR_INVALID_CLUSTER_SIZE);
  }
  operation.attributes[id] = value;
}

void cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
                    unsigned block_y, unsigned block_z, unsigned shared_size, CUstream stream, void** values,
                    void** extra) {
  launch_kernel({grid_x, grid_y, grid_z, block_x, block_y, block_z, shared_size, stream, nullptr, 0}, function, values,
                extra);
}

void cuLaunchKernelEx(const CUlaunchConfig* config, CUfunction function, void** values, void** extra) {
  launch_kernel(required(config), function, values, extra);
}

void cuLaunchCooperativeKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
                               unsigned block_y, unsigned block_z, unsigned shared_size, CUstream stream,
                               void** values) {
  CUlaunchAttribute cooperative{};
  cooperative.id = CU_LAUNCH_ATTRIBUTE_COOPERATIVE;
  cooperative.value.cooperative = 1;
  launch_kernel({grid_x, grid_y, grid_z, block_x, block_y, block_z, shared_size, stream, &cooperative, 1}, function,
                values, nullptr);
}

}  // namespace calrun::test_driver
