#pragma once

// Lets the worker use the application's own memory. That has a twin in a segment, whose pages take the place of its
// whole pages. The rest is copied: parts of pages at either end, stacks, and what is shared with somebody else.

#include <functional>
#include <memory>

#include "shim/core/fork_snapshot.h"
#include "shim/core/heap.h"

namespace calrun::shim {

// Any thread may use it. No other may write to the memory while it is made or destroyed.
class Adoption {
 public:
  using Supply = std::function<Block(size_t size)>;
  // While any lives, the copied parts are kept alike. They are also merged at its start and its end.
  using Use = std::shared_ptr<void>;

  // The twin has room for `reach` bytes, if that is more. Throws Error.
  static std::shared_ptr<Adoption> of(std::span<std::byte> own, const Supply& supply, size_t reach = 0);
  static Use use(const std::shared_ptr<Adoption>& adoption);
  // Before work that was queued earlier may go on, and before the application learns that any has finished.
  static void merge_those_in_use();
  static bool is_any_in_use(std::span<std::byte> own);
  static bool are_any();
  // How much of this memory would be copied, and whether others share any of that.
  static std::pair<size_t, bool> copied_of(std::span<std::byte> own);

  Adoption(std::span<std::byte> own, Block twin, const std::vector<MappedRange>& mappings);
  Adoption(const Adoption&) = delete;
  Adoption& operator=(const Adoption&) = delete;
  // Puts private pages back.
  ~Adoption();

  bool holds(const void* start, size_t size) const;
  std::byte* twin_of(const void* address) const {
    return twin->data() + (static_cast<const std::byte*>(address) - origin_);
  }
  // The longest run that needs no copying.
  Pages shared_pages() const;
  // Each side gets the bytes that the other has changed.
  void merge();

  // The driver may keep it for longer than this lives.
  const std::shared_ptr<Block> twin;

 private:
  struct Registry;
  struct Copied {
    std::span<std::byte> own;
    // What both sides held at the last merge.
    std::vector<std::byte> base;
  };

  void replace(const MappedRange& part);
  void keep_copy(std::span<std::byte> part);
  // The application may have unmapped the rest.
  std::vector<MappedRange> still_in_place(const std::vector<MappedRange>& mappings) const;

  const std::span<std::byte> own_;
  const std::byte* const origin_ = pages_around(own_).data();
  const ForkSnapshot snapshot_{own_};
  std::vector<Pages> replaced_;
  std::mutex mutex_;
  std::vector<Copied> copied_;
  std::atomic<size_t> uses_{0};
};

}  // namespace calrun::shim
