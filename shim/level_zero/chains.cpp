#include "shim/level_zero/chains.h"

#include "protocol/base/text.h"
#include "shim/core/address_space.h"

namespace calrun::shim::level_zero {
namespace {

void copy_body(std::byte* to, Bytes from) {
  std::memcpy(to + sizeof(LinkHeader), from.data() + sizeof(LinkHeader), from.size() - sizeof(LinkHeader));
}

}  // namespace

std::vector<std::span<std::byte>> links_of(const void* first, bool is_sysmans, const LinkHeader** handled,
                                           uint32_t tag) {
  std::vector<std::span<std::byte>> links;
  const auto* link = static_cast<const LinkHeader*>(first);
  // Programs leave pNext unset where the driver happens not to look.
  for (size_t seen = 0; link != nullptr && seen < kMostLinks && is_readable(link, sizeof *link); ++seen) {
    // No type has such a tag, so that is no link either.
    if (link->tag >> 20 != 0) break;
    const LinkType* type = link_type_of(link->tag, is_sysmans);
    if (type == nullptr) {
      refuse(text("a pNext chain with a structure of the unknown type {:#x}", link->tag));
    } else if (handled != nullptr && link->tag == tag) {
      *handled = link;
    } else if (!type->is_plain) {
      refuse(text("{} in a pNext chain", type->name));
    } else {
      links.emplace_back(reinterpret_cast<std::byte*>(const_cast<LinkHeader*>(link)), type->size);
    }
    link = static_cast<const LinkHeader*>(link->next);
  }
  return links;
}

void SentArray::receive(Reader& reply) const {
  const Bytes answer = reply.get_array();
  if (!is_chained && !holds_handles && !answer.empty()) std::memcpy(start, answer.data(), answer.size());
  for (size_t at = 0; at < answer.size() && (is_chained || holds_handles); at += element_size) {
    if (is_chained) copy_body(start + at, answer.subspan(at, element_size));
    // The room past the last handle stays as it is.
    if (holds_handles && (answer.size() == element_size || Reader(answer.subspan(at)).get<uint64_t>() != 0)) {
      std::memcpy(start + at, &answer[at], element_size);
    }
  }
  for (const auto& link : links) copy_body(link.data(), reply.get_array());
}

}  // namespace calrun::shim::level_zero
