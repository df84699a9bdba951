#include "daemon/worker/segments.h"

#include "protocol/error.h"

namespace calrun::worker {

void Segments::attach(uint64_t segment, const Descriptor& file) {
  const auto memory = std::make_shared<SharedMemory>(file);
  replace(segment, {memory, memory->bytes()});
}

Block Segments::resolve(const BlockRef& block_untrusted) const {
  if (block_untrusted.segment == 0) return {};
  const auto found = segments_.find(block_untrusted.segment);
  if (found == segments_.end()) throw ProtocolError("a block names an unknown segment");
  const std::span<std::byte> whole = found->second.bytes;
  if (block_untrusted.offset > whole.size() || block_untrusted.size > whole.size() - block_untrusted.offset) {
    throw ProtocolError("a block lies outside its segment");
  }
  return {found->second.segment, whole.subspan(block_untrusted.offset, block_untrusted.size)};
}

}  // namespace calrun::worker
