#include "shim/core/segments.h"

#include <sys/mman.h>
#include "protocol/base/text.h"
#include "shim/core/pages.h"

namespace calrun::shim {

Place Segments::add(size_t size, void* address) {
  const Descriptor file = create_sealed_file(kSegmentName, size);
  auto memory = std::make_unique<SharedMemory>(file, size, address);
  madvise(memory->bytes().data(), size, MADV_DONTFORK);

  const std::lock_guard attaching(attach_mutex_);
  const Place start{memory->bytes().data(), ++made_, 0};
  const Completion attached(completions_);
  const ReplyAddress reply{attached.token(), {}};
  channel_.send_segment(file);
  channel_.push(Api::kCore, static_cast<uint16_t>(CoreOp::kAttachSegment), bytes_of(start.segment), &reply);
  if (attached.wait(spinner_) != 0)
    throw Error(text("the service cannot map {} more bytes: it is out of memory, or at one of its limits", size));
  const std::lock_guard lock(mutex_);
  segments_.emplace(start.data, Segment{start.segment, std::move(memory)});
  return start;
}

void Segments::remove(const Place& start) {
  {
    const std::lock_guard lock(mutex_);
    segments_.erase(start.data);
  }
  channel_.push(Api::kCore, static_cast<uint16_t>(CoreOp::kDetachSegment), bytes_of(start.segment));
}

std::optional<BlockRef> Segments::locate(const void* start, size_t size) {
  const auto* first = static_cast<const std::byte*>(start);
  const std::lock_guard lock(mutex_);
  const auto below = segments_.lower_bound(first);
  if (below == segments_.end()) return std::nullopt;
  const auto offset = static_cast<size_t>(first - below->first);
  const size_t extent = below->second.memory->bytes().size();
  if (offset >= extent || size > extent - offset) return std::nullopt;
  return BlockRef{below->second.id, offset, size};
}

}  // namespace calrun::shim
