#pragma once

#include "protocol/base/text.h"
#include "protocol/config/api.h"

namespace calrun::level_zero {

inline constexpr Api kApi{3};
inline constexpr const char* kMaskVariable = "ZE_AFFINITY_MASK";
inline constexpr const char* kHierarchy = "ZE_FLAT_DEVICE_HIERARCHY";
inline constexpr std::array kMaskVariables = {kMaskVariable, kHierarchy, "ZE_ENABLE_PCI_ID_DEVICE_ORDER"};
inline constexpr std::array kLoaderVariables = {"ZE_ENABLE_ALT_DRIVERS"};
inline constexpr std::array kDefaultDrivers = {"libze_intel_gpu.so.1", "libze_intel_gpu_legacy1.so.1",
                                               "libze_intel_npu.so.1", "libze_intel_vpu.so.1"};
inline constexpr std::array kCompanions = {"libigc.so.1", "libigc.so.2"};
// The client's own loader reads these.
inline constexpr std::array kClientVariables = {"ZE_ENABLE_*_LAYER", "ZE_ENABLE_LOADER_*"};
inline constexpr std::array kDriverVariables = {
    kLoaderVariables[0], kMaskVariable, kHierarchy, kMaskVariables[2], "ZES_*", "ZEX_*", "CAL_L0_DRIVER"};

// Such a card spreads its work over just those tiles.
inline bool names_several_tiles_of_a_card(const Environment& environment) {
  std::map<std::string, std::string> tile_of_card;
  for (const std::string& entry : split(value_of(environment, kMaskVariable), ", ")) {
    const size_t dot = entry.find('.');
    if (dot != std::string::npos && tile_of_card.try_emplace(entry.substr(0, dot), entry).first->second != entry)
      return true;
  }
  return false;
}

inline constexpr ApiDescriptor kDescriptor{
    .id = kApi,
    .name = "l0",
    .title = "Level Zero",
    .library = "libze_loader.so.1",
    .library_prefixes = {"libze_loader.so"},
    .front = "libcalrun_level_zero.so",
    .view = "libcalrun_view_level_zero.so",
    .loader = {kLoaderVariables, "libcalrun_level_zero_driver.so", "*libcalrun_*.so", ",", kDefaultDrivers},
    .companions = kCompanions,
    .is_enabled = &Settings::enable_level_zero,
    .is_redirected = &Settings::redirect_level_zero,
    .chosen_driver = &Settings::level_zero_driver,
    .driver_variables = kDriverVariables,
    .mask_variables = kMaskVariables,
    .client_variables = kClientVariables,
    .needs_drivers_own_mask = names_several_tiles_of_a_card,
    .output = ApiDescriptor::Output::kFlushed,
    .advice = {"build with libze-dev installed", "install the loader (libze1) and the vendor's driver",
               "install the vendor's driver or set CAL_L0_DRIVER; check ZE_AFFINITY_MASK, and that you may open "
               "/dev/dri/renderD* (group render)"},
};

}  // namespace calrun::level_zero
