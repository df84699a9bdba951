#pragma once

#include <array>
#include <functional>
#include <mutex>
#include <vector>

#include <unordered_map>
#include "shim/core/fork_snapshot.h"
#include "shim/core/segments.h"

namespace calrun::shim {

class Heap;

// Memory that the worker can reach. Keep it until the worker is done with it.
class Block {
 public:
  Block() = default;
  // Page-aligned from a page's size upwards. Throws Error or bad_alloc.
  Block(Heap& heap, size_t size);
  Block(Block&& other) noexcept { *this = std::move(other); }
  Block& operator=(Block&& other) noexcept;
  ~Block() {
    if (data_ != nullptr) give_back();
  }

  explicit operator bool() const { return data_ != nullptr; }
  std::byte* data() const { return data_; }
  const BlockRef& ref() const { return ref_; }
  // Call it before the application gets a pointer into the block.
  void show_to_application() {
    if (!snapshot_) snapshot_ = std::make_unique<ForkSnapshot>(std::span(data_, ref_.size));
  }

 private:
  void give_back() noexcept;

  Heap* heap_ = nullptr;
  std::byte* data_ = nullptr;
  BlockRef ref_;
  std::unique_ptr<ForkSnapshot> snapshot_;
};

// Where Blocks come from. It grows by a segment at a time, and its bookkeeping is in private memory.
// Small blocks share segments and are reused by size class; a large one has a segment to itself.
class Heap {
 public:
  using Grow = std::function<Place(size_t size)>;

  static constexpr unsigned kLargestClass = 24;

  struct Supply {
    Grow add_segment;
    std::function<void(const Place& start, size_t size)> remove_segment;
    // At most this default.
    size_t segment_bytes = size_t{4} << kLargestClass;
    // Larger blocks have segments of their own.
    size_t largest_shared = segment_bytes / 4;
    // A driver holds the pages, so they can go only with their whole segment.
    bool is_pinned = false;
  };

  static Supply over(Segments& segments, Grow add_segment) {
    return {std::move(add_segment), [&segments](const Place& start, size_t /*size*/) { segments.remove(start); }};
  }
  explicit Heap(Supply supply) : supply_(std::move(supply)) {}

 private:
  friend class Block;

  struct FreeBlock {
    Place place;
    // Whether it has kept its pages, and counts towards `cached_bytes_`.
    bool cached;
  };

  bool is_large(size_t size) const { return size > supply_.largest_shared; }
  Place take(size_t size);
  void give_back(const Place& place, size_t size);
  Place carve(size_t capacity);
  // Takes its blocks off the free lists, and returns its start.
  Place give_up_segment(const Place& within);

  Supply supply_;
  std::mutex mutex_;
  Place uncarved_;
  std::array<std::vector<FreeBlock>, kLargestClass + 1> free_;
  size_t cached_bytes_ = 0;
  // Of pinned segments, by their ids: how many blocks are taken.
  std::unordered_map<uint64_t, size_t> taken_;
};

}  // namespace calrun::shim
