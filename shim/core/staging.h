#pragma once

#include <array>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "shim/core/completion.h"

namespace calrun::shim {

class Staging;

// Memory that the worker can reach. Keep it until the worker is done with it.
class Block {
 public:
  Block() = default;
  // Page-aligned from a page's size upwards. Throws Error or bad_alloc.
  Block(Staging& staging, size_t size);
  Block(Block&& other) noexcept { *this = std::move(other); }
  Block& operator=(Block&& other) noexcept;
  ~Block();

  explicit operator bool() const { return data_ != nullptr; }
  std::byte* data() const { return data_; }
  const BlockRef& ref() const { return ref_; }

 private:
  Staging* staging_ = nullptr;
  std::byte* data_ = nullptr;
  BlockRef ref_;
};

// The heap behind Blocks. It grows by a sealed memfd at a time, and its bookkeeping is in private memory.
// Small blocks share segments and are reused by size class; a large one has a segment to itself.
class Staging {
 public:
  Staging(Channel& channel, Completions& completions) : channel_(channel), completions_(completions) {}

  // If these bytes lie in a segment already, the worker can use them in place.
  std::optional<BlockRef> locate(const void* start, size_t size);

 private:
  friend class Block;

  static constexpr unsigned kLargestClass = 24;

  struct Segment {
    uint64_t id;
    std::unique_ptr<SharedMemory> memory;
  };
  struct Place {
    std::byte* data = nullptr;
    uint64_t segment = 0;
    uint64_t offset = 0;
    // Whether it counts towards `cached_bytes_`.
    bool cached = false;
  };

  Place take(size_t size);
  void give_back(Place place, size_t size);
  Place carve(size_t capacity);
  Place add_segment(size_t size);

  Channel& channel_;
  Completions& completions_;
  Spinner spinner_;
  std::mutex mutex_;
  std::map<const std::byte*, Segment, std::greater<>> segments_;
  uint64_t segments_made_ = 0;
  Place uncarved_;
  std::array<std::vector<Place>, kLargestClass + 1> free_;
  size_t cached_bytes_ = 0;
};

}  // namespace calrun::shim
