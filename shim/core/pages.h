#pragma once

// Putting other pages at an address.

#include "protocol/base/mapped_ranges.h"

namespace calrun::shim {

inline constexpr const char* kSegmentName = "calrun-staging";
bool is_of_segment(const MappedRange& range);

// The pages that hold any of these bytes, and those that hold no others.
Pages pages_around(std::span<std::byte> bytes);
Pages pages_within(std::span<std::byte> bytes);

// New private pages with the contents and protection of a segment's. Throws Error.
Pages private_copy_of(const MappedRange& shared);
// In one step, so that no thread finds a hole.
bool move_pages(Pages pages, std::byte* to);

}  // namespace calrun::shim
