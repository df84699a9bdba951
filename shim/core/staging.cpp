#include "shim/core/staging.h"

#include <atomic>

#include "shim/core/per_process.h"

namespace calrun::shim {
namespace {

struct StagedBytes : std::atomic<size_t> {};

}  // namespace

Window::Window(Block its_block) : block(std::move(its_block)) { per_process<StagedBytes>() += block.ref().size; }

Window::~Window() { per_process<StagedBytes>() -= block.ref().size; }

bool Window::is_over_budget() { return per_process<StagedBytes>() > size_t{256} << 20; }

StagedCopy::StagedCopy(std::vector<HostRegion> chunks, size_t slots, const Supply& supply)
    : chunks_(std::move(chunks)), slots_(std::min(slots, chunks_.size())) {
  for (const HostRegion& chunk : chunks_) {
    slot_bytes_ = std::max(slot_bytes_, chunk.size());
    bytes_ += chunk.size();
  }
  // A driver may want each slot aligned to its elements.
  constexpr size_t kAlignment = 256;
  if (slots_ > 1) slot_bytes_ = (slot_bytes_ + kAlignment - 1) / kAlignment * kAlignment;
  window_ = supply(slots_ * slot_bytes_);
}

std::vector<HostRegion> StagedCopy::cut(const HostRegion& host, size_t chunk_bytes) {
  if (!host.is_contiguous() || host.size() <= chunk_bytes) return {host};
  std::vector<HostRegion> chunks;
  for (size_t at = 0; at < host.size(); at += chunk_bytes)
    chunks.push_back(HostRegion::linear(host.start + at, std::min(chunk_bytes, host.size() - at)));
  return chunks;
}

}  // namespace calrun::shim
