#include "protocol/level_zero/wire_types.h"

namespace calrun::level_zero {

namespace {

constexpr LinkType intels(uint32_t tag, const char* name, size_t words) {
  return {false, tag, name, sizeof(LinkHeader) + (words + 1) / 2 * sizeof(uint64_t), true};
}

}  // namespace

const LinkType* link_type_of(uint32_t tag, bool is_sysmans) {
  static constexpr auto kTypes = std::to_array<LinkType>({
#include "generated/level_zero/links.inc"
      // Intel's own: a header, and so many words.
      intels(0x30007, "ze_intel_device_block_array_exp_properties_t", 1),
      intels(0x30012, "zex_kernel_register_file_size_exp_t", 1),
      intels(0x30013, "ze_intel_device_module_dp_exp_properties_t", 1),
      intels(0x3001B, "zex_intel_queue_copy_operations_offload_hint_exp_desc_t", 1),
      intels(0x30020, "zex_bfloat16_atomic_ext_properties_t", 1),
      intels(0x30021, "ze_intel_xe_device_exp_properties_t", 7),
  });
  for (const LinkType& type : kTypes) {
    if (type.tag == tag && type.is_sysmans == is_sysmans) return &type;
  }
  return nullptr;
}

}  // namespace calrun::level_zero
