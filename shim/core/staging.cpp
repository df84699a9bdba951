#include "shim/core/staging.h"

#include <sys/mman.h>

#include <bit>

#include "protocol/log.h"

namespace calrun::shim {
namespace {

constexpr size_t kSegmentBytes = size_t{64} << 20;
constexpr size_t kSmallestBlock = 128;
// Free blocks keep their pages up to this total: faulting them in again costs more than the copy they serve.
constexpr size_t kMostCachedBytes = size_t{64} << 20;

unsigned class_of(size_t size) { return static_cast<unsigned>(std::bit_width(std::max(size, kSmallestBlock) - 1)); }

size_t page_size() { return static_cast<size_t>(getpagesize()); }

}  // namespace

Block::Block(Staging& staging, size_t size) : staging_(&staging) {
  const Staging::Place place = staging.take(size);
  data_ = place.data;
  ref_ = {place.segment, place.offset, size};
}

Block& Block::operator=(Block&& other) noexcept {
  std::swap(staging_, other.staging_);
  std::swap(data_, other.data_);
  std::swap(ref_, other.ref_);
  return *this;
}

Block::~Block() {
  try {
    if (data_ != nullptr) staging_->give_back({data_, ref_.segment, ref_.offset}, ref_.size);
  } catch (const std::exception& error) {
    log::debug("a staging block was not reclaimed: {}", error.what());
  }
}

std::optional<BlockRef> Staging::locate(const void* start, size_t size) {
  const auto* first = static_cast<const std::byte*>(start);
  const std::lock_guard lock(mutex_);
  const auto below = segments_.lower_bound(first);
  if (below == segments_.end()) return std::nullopt;
  const auto offset = static_cast<size_t>(first - below->first);
  const size_t extent = below->second.memory->bytes().size();
  if (offset >= extent || size > extent - offset) return std::nullopt;
  return BlockRef{below->second.id, offset, size};
}

Staging::Place Staging::take(size_t size) {
  const unsigned size_class = class_of(size);
  const std::lock_guard lock(mutex_);
  if (size_class > kLargestClass) return add_segment(size);
  const size_t capacity = size_t{1} << size_class;
  std::vector<Place>& free = free_[size_class];
  if (free.empty()) return carve(capacity);
  const Place place = free.back();
  free.pop_back();
  if (place.cached) cached_bytes_ -= capacity;
  return place;
}

void Staging::give_back(Place place, size_t size) {
  const unsigned size_class = class_of(size);
  const std::lock_guard lock(mutex_);
  if (size_class > kLargestClass) {
    segments_.erase(place.data);
    return channel_.push(Api::kCore, static_cast<uint16_t>(CoreOp::kDetachSegment), bytes_of(place.segment));
  }
  const size_t capacity = size_t{1} << size_class;
  place.cached = capacity < page_size() || cached_bytes_ + capacity <= kMostCachedBytes;
  if (place.cached) {
    cached_bytes_ += capacity;
  } else {
    madvise(place.data, capacity, MADV_REMOVE);
  }
  free_[size_class].push_back(place);
}

Staging::Place Staging::carve(size_t capacity) {
  size_t gap = -uncarved_.offset % std::min(capacity, page_size());
  if (uncarved_.data == nullptr || uncarved_.offset + gap + capacity > kSegmentBytes) {
    uncarved_ = add_segment(kSegmentBytes);
    gap = 0;
  }
  const Place place{uncarved_.data + gap, uncarved_.segment, uncarved_.offset + gap};
  uncarved_ = {place.data + capacity, place.segment, place.offset + capacity};
  return place;
}

Staging::Place Staging::add_segment(size_t size) {
  const Descriptor file = create_sealed_file("calrun-staging", size);
  auto memory = std::make_unique<SharedMemory>(file);
  const Place start{memory->bytes().data(), ++segments_made_, 0};
  const Completion attached(completions_);
  const ReplyAddress reply{attached.ticket(), {}};
  channel_.send_segment(file);
  channel_.push(Api::kCore, static_cast<uint16_t>(CoreOp::kAttachSegment), bytes_of(start.segment), &reply);
  if (attached.wait(spinner_) != 0) throw Error(text("the service cannot map {} more bytes", size));
  segments_.emplace(start.data, Segment{start.segment, std::move(memory)});
  return start;
}

}  // namespace calrun::shim
