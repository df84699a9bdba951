#pragma once

#include "protocol/cuda/api.h"
#include "protocol/text.h"

namespace calrun::cuda {

// As in CUDA_VISIBLE_DEVICES.
inline std::string name_of_gpu(const CUuuid& uuid) {
  std::string name = "GPU-";
  for (size_t i = 0; i < sizeof uuid.bytes; ++i) {
    const bool starts_group = i == 4 || i == 6 || i == 8 || i == 10;
    name += text("{}{:02x}", starts_group ? "-" : "", static_cast<uint8_t>(uuid.bytes[i]));
  }
  return name;
}

constexpr const char* name_of_compute_mode(int mode) {
  return mode == CU_COMPUTEMODE_EXCLUSIVE_PROCESS ? "exclusive-process"
         : mode == CU_COMPUTEMODE_PROHIBITED      ? "prohibited"
                                                  : "default";
}

}  // namespace calrun::cuda
