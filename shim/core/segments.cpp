#include "shim/core/segments.h"

#include <sys/mman.h>
#include "protocol/base/text.h"
#include "shim/core/pages.h"

namespace calrun::shim {

uint64_t Segments::send(CoreOp op, int file) {
  const std::lock_guard attaching(attach_mutex_);
  const uint64_t id = ++made_;
  const Completion taken(completions_);
  const ReplyAddress reply{taken.token(), {}};
  channel_.send_file(file);
  channel_.push(Api::kCore, static_cast<uint16_t>(op), bytes_of(id), &reply);
  return taken.wait(spinner_) == 0 ? id : 0;
}

uint64_t Segments::lend(int file) {
  const uint64_t id = send(CoreOp::kLendFile, file);
  if (id == 0) throw Error("the service cannot take another descriptor");
  return id;
}

Place Segments::add(size_t size, void* address) {
  const Descriptor file = create_sealed_file(kSegmentName, size);
  auto memory = std::make_unique<SharedMemory>(file, size, address);
  madvise(memory->bytes().data(), size, MADV_DONTFORK);

  const Place start{memory->bytes().data(), send(CoreOp::kAttachSegment, file.get()), 0};
  if (start.segment == 0)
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
