#pragma once

#include "protocol/config/api.h"

namespace calrun::cuda {

inline constexpr Api kApi{2};
inline constexpr const char* kMaskVariable = "CUDA_VISIBLE_DEVICES";
inline constexpr const char* kMpsLimitVariable = "CUDA_MPS_PINNED_DEVICE_MEM_LIMIT";
inline constexpr std::array kMaskVariables = {kMaskVariable, "CUDA_DEVICE_ORDER"};
inline constexpr std::array kClientVariables = {"CUDA_LAUNCH_BLOCKING", "CUDA_LOG_FILE", kMpsLimitVariable};
inline constexpr std::array kDriverVariables = {kMaskVariable,
                                                "CUDA_DEVICE_*",
                                                "CUDA_CACHE_*",
                                                "CUDA_FORCE_*",
                                                "CUDA_DISABLE_*",
                                                "CUDA_MODULE_*",
                                                "CUDA_MANAGED_FORCE_DEVICE_ALLOC",
                                                "CUDA_SCALE_LAUNCH_QUEUES",
                                                "CUDA_GRAPHS_USE_NODE_PRIORITY",
                                                "CUDA_AUTO_BOOST",
                                                "CUDA_BINARY_LOADER_THREAD_COUNT",
                                                "CUDA_MPS_*",
                                                "CAL_CUDA_DRIVER"};
inline constexpr std::array kCompanions = {"libnvidia-ptxjitcompiler.so.1", "libnvidia-nvvm.so.4"};
// Much of what uses an export table needs a context in its process.
inline constexpr std::array kDoubtfulCalls = {"cuGetExportTable"};

inline bool names_mig_instance(const Environment& environment) {
  return value_of(environment, kMaskVariable).find("MIG-") != std::string::npos;
}

inline constexpr ApiDescriptor kDescriptor{
    .id = kApi,
    .name = "cuda",
    .title = "CUDA",
    .library = "libcuda.so.1",
    .library_prefixes = {"libcuda.so", "libnvidia-ml.so"},
    .front = "libcalrun_cuda.so",
    .view = "libcalrun_view_cuda.so",
    .link_directory = "cuda",
    .companions = kCompanions,
    .is_enabled = &Settings::enable_cuda,
    .chosen_driver = &Settings::cuda_driver,
    .driver_variables = kDriverVariables,
    .mask_variables = kMaskVariables,
    .client_variables = kClientVariables,
    .needs_drivers_own_mask = names_mig_instance,
    .has_mps = true,
    .has_checkpoints = true,
    .doubtful_calls = kDoubtfulCalls,
    .output = ApiDescriptor::Output::kBuffered,
    .advice = {"build with scripts/build, which gets the headers", "install NVIDIA's driver, or set CAL_CUDA_DRIVER",
               "check nvidia-smi, CUDA_VISIBLE_DEVICES, and that you may open /dev/nvidia*"},
};

}  // namespace calrun::cuda
