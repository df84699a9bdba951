#include "protocol/level_zero/wire_types.h"

namespace calrun::level_zero {

const LinkType* link_type_of(uint32_t tag, bool is_sysmans) {
  static constexpr auto kTypes = std::to_array<LinkType>({
#include "generated/level_zero/links.inc"
  });
  for (const LinkType& type : kTypes) {
    if (type.tag == tag && type.is_sysmans == is_sysmans) return &type;
  }
  return nullptr;
}

}  // namespace calrun::level_zero
