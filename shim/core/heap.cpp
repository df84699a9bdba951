#include "shim/core/heap.h"

#include <sys/mman.h>

#include <bit>

#include "protocol/base/log.h"

namespace calrun::shim {
namespace {

constexpr size_t kSmallestBlock = 128;
// Free blocks keep their pages up to this total: faulting them in again costs more than the copy they serve.
constexpr size_t kMostCachedBytes = size_t{64} << 20;

unsigned class_of(size_t size) { return static_cast<unsigned>(std::bit_width(std::max(size, kSmallestBlock) - 1)); }

size_t page_size() { return static_cast<size_t>(getpagesize()); }

}  // namespace

Block::Block(Heap& heap, size_t size) : heap_(&heap) {
  const Place place = heap.take(size);
  data_ = place.data;
  ref_ = {place.segment, place.offset, size};
}

Block& Block::operator=(Block&& other) noexcept {
  std::swap(heap_, other.heap_);
  std::swap(data_, other.data_);
  std::swap(ref_, other.ref_);
  std::swap(snapshot_, other.snapshot_);
  return *this;
}

void Block::give_back() noexcept {
  snapshot_.reset();
  try {
    heap_->give_back({data_, ref_.segment, ref_.offset}, ref_.size);
  } catch (const std::exception& error) {
    log::debug("a staging block was not reclaimed: {}", error.what());
  }
}

Place Heap::take(size_t size) {
  if (is_large(size)) return supply_.add_segment(size);
  const unsigned size_class = class_of(size);
  const size_t capacity = size_t{1} << size_class;
  const std::lock_guard lock(mutex_);
  std::vector<FreeBlock>& free = free_[size_class];
  const FreeBlock block = free.empty() ? FreeBlock{carve(capacity), false} : free.back();
  if (!free.empty()) free.pop_back();
  if (block.cached) cached_bytes_ -= capacity;
  if (supply_.is_pinned) ++taken_[block.place.segment];
  return block.place;
}

void Heap::give_back(const Place& place, size_t size) {
  if (is_large(size)) return supply_.remove_segment(place, size);
  const unsigned size_class = class_of(size);
  const size_t capacity = size_t{1} << size_class;
  std::unique_lock lock(mutex_);
  const bool cached = supply_.is_pinned || capacity < page_size() || cached_bytes_ + capacity <= kMostCachedBytes;
  if (cached) {
    cached_bytes_ += capacity;
  } else {
    madvise(place.data, capacity, MADV_REMOVE);
  }
  free_[size_class].push_back({place, cached});
  if (!supply_.is_pinned || --taken_[place.segment] != 0 || cached_bytes_ <= kMostCachedBytes) return;
  const Place start = give_up_segment(place);
  lock.unlock();
  supply_.remove_segment(start, supply_.segment_bytes);
}

Place Heap::give_up_segment(const Place& within) {
  for (size_t size_class = 0; size_class < free_.size(); ++size_class) {
    cached_bytes_ -=
        std::erase_if(free_[size_class], [&](const FreeBlock& block) { return block.place.segment == within.segment; })
        << size_class;
  }
  taken_.erase(within.segment);
  if (uncarved_.segment == within.segment) uncarved_ = {};
  return {within.data - within.offset, within.segment, 0};
}

Place Heap::carve(size_t capacity) {
  size_t gap = -uncarved_.offset % std::min(capacity, page_size());
  if (uncarved_.data == nullptr || uncarved_.offset + gap + capacity > supply_.segment_bytes) {
    uncarved_ = supply_.add_segment(supply_.segment_bytes);
    gap = 0;
  }
  const Place place{uncarved_.data + gap, uncarved_.segment, uncarved_.offset + gap};
  uncarved_ = {place.data + capacity, place.segment, place.offset + capacity};
  return place;
}

}  // namespace calrun::shim
