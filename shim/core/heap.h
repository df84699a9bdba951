#pragma once

#include <array>
#include <functional>
#include <mutex>
#include <vector>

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
  ~Block();

  explicit operator bool() const { return data_ != nullptr; }
  std::byte* data() const { return data_; }
  const BlockRef& ref() const { return ref_; }

 private:
  Heap* heap_ = nullptr;
  std::byte* data_ = nullptr;
  BlockRef ref_;
};

// Where Blocks come from. It grows by a segment at a time, and its bookkeeping is in private memory.
// Small blocks share segments and are reused by size class; a large one has a segment to itself.
class Heap {
 public:
  using Grow = std::function<Place(size_t size)>;

  Heap(Segments& segments, Grow add_segment) : segments_(segments), add_segment_(std::move(add_segment)) {}

 private:
  friend class Block;

  static constexpr unsigned kLargestClass = 24;

  struct FreeBlock {
    Place place;
    // Whether it has kept its pages, and counts towards `cached_bytes_`.
    bool cached;
  };

  Place take(size_t size);
  void give_back(const Place& place, size_t size);
  Place carve(size_t capacity);

  Segments& segments_;
  Grow add_segment_;
  std::mutex mutex_;
  Place uncarved_;
  std::array<std::vector<FreeBlock>, kLargestClass + 1> free_;
  size_t cached_bytes_ = 0;
};

}  // namespace calrun::shim
