#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "shim/core/heap.h"
#include "shim/core/host_region.h"

// The device cannot reach the application's own memory, so a copy passes through a window that it can, a chunk at a
// time. The API decides when a chunk may be filled or emptied.
namespace calrun::shim {

// Staging in use. All of a process's windows count towards one budget.
class Window {
 public:
  explicit Window(Block its_block);
  Window(const Window&) = delete;
  Window& operator=(const Window&) = delete;
  ~Window();

  // Then a copy must not take its source before the device is ready for it.
  static bool is_over_budget();

  const Block block;
};

class StagedCopy {
 public:
  using Supply = std::function<std::shared_ptr<Window>(size_t size)>;

  // Chunks use the window's slots in rotation: with several, the host copies one chunk while the device copies others.
  StagedCopy(std::vector<HostRegion> chunks, size_t slots, const Supply& supply);
  // Into chunks of this size, if it is contiguous.
  static std::vector<HostRegion> cut(const HostRegion& host, size_t chunk_bytes);

  // Of one slice, into whole rows. All but the last chunk fill their slots.
  static std::vector<HostRegion> cut_rows(const HostRegion& host, size_t chunk_bytes);

  size_t chunks() const { return chunks_.size(); }
  size_t slots() const { return slots_; }
  size_t slot_bytes() const { return slot_bytes_; }
  size_t size_of(size_t chunk) const { return chunks_[chunk].size(); }
  const Window& window() const { return *window_; }
  // There the chunk lies without its gaps.
  std::byte* slot_of(size_t chunk) const { return window_->block.data() + chunk % slots_ * slot_bytes_; }

  void fill(size_t chunk) const { chunks_[chunk].pack(slot_of(chunk)); }
  void empty(size_t chunk) const { chunks_[chunk].unpack(slot_of(chunk), bytes_); }

 private:
  std::vector<HostRegion> chunks_;
  size_t slots_;
  size_t slot_bytes_ = 0;
  size_t bytes_ = 0;
  std::shared_ptr<Window> window_;
};

}  // namespace calrun::shim
