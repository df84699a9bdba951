#pragma once

#include "protocol/config/api.h"

namespace calrun::opencl {

inline constexpr Api kApi{1};
// Khronos's loader opens the second's files in addition to the first's directory.
inline constexpr std::array kLoaderVariables = {"OCL_ICD_VENDORS", "OCL_ICD_FILENAMES"};
inline constexpr std::array kDefaultDrivers = {"/etc/OpenCL/vendors"};
inline constexpr std::array kFurtherLoaderVariables = {"OPENCL_VENDOR_PATH", "OPENCL_LAYERS"};
// The loader in PyOpenCL's wheel finds the drivers of other wheels there.
inline constexpr std::array kVariablesOfCopies = {"PYOPENCL_HOME"};
inline constexpr std::array kCompanions = {"libigc.so.1", "libigc.so.2", "libamd_comgr.so.2", "libamd_comgr.so.3",
                                           "libcuda.so.1"};
// The loaders', PoCL's, Mesa's, AMD's and Intel's. Intel's debug keys have no prefix: name them in CAL_DRIVER_ENV.
inline constexpr std::array kDriverVariables = {"OCL_ICD_*",
                                                "OPENCL_VENDOR_PATH",
                                                "OPENCL_LAYERS",
                                                "OPENCL_LAYER_PATH",
                                                "POCL_*",
                                                "RUSTICL_*",
                                                "GPU_DEVICE_ORDINAL",
                                                "GPU_MAX_*",
                                                "ROCR_VISIBLE_DEVICES",
                                                "HSA_*",
                                                "AMD_OCL_*",
                                                "NEO*",
                                                "IGC_*",
                                                "CL_CONFIG_*"};

inline constexpr ApiDescriptor kDescriptor{
    .id = kApi,
    .name = "ocl",
    .title = "OpenCL",
    .library = "libOpenCL.so.1",
    .library_prefixes = {"libOpenCL.so"},
    .front = "libcalrun_opencl.so",
    .view = "libcalrun_view_opencl.so",
    .loader = {kLoaderVariables, "icd", "*/lib/calrun/icd", "", kDefaultDrivers, kFurtherLoaderVariables,
               kVariablesOfCopies},
    .companions = kCompanions,
    .is_enabled = &Settings::enable_opencl,
    .driver_variables = kDriverVariables,
    .outlives_worker = true,
    .output = ApiDescriptor::Output::kToDescriptor,
    .advice = {"", "install the loader (ocl-icd-libopencl1) and a driver",
               "install a driver (pocl-opencl-icd needs no GPU), and check /etc/OpenCL/vendors and OCL_ICD_VENDORS"},
};

}  // namespace calrun::opencl
