#include "shim/core/staging.h"

#include <atomic>

#include <numeric>
#include "shim/core/per_process.h"

namespace calrun::shim {
namespace {

// A driver may want each slot aligned to its elements.
constexpr size_t kSlotAlignment = 256;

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
  if (slots_ > 1) slot_bytes_ = (slot_bytes_ + kSlotAlignment - 1) / kSlotAlignment * kSlotAlignment;
  window_ = supply(slots_ * slot_bytes_);
}

std::vector<HostRegion> StagedCopy::cut(const HostRegion& host, size_t chunk_bytes) {
  if (!host.is_contiguous() || host.size() <= chunk_bytes) return {host};
  std::vector<HostRegion> chunks;
  for (size_t at = 0; at < host.size(); at += chunk_bytes)
    chunks.push_back(HostRegion::linear(host.start + at, std::min(chunk_bytes, host.size() - at)));
  return chunks;
}

std::vector<HostRegion> StagedCopy::cut_rows(const HostRegion& host, size_t chunk_bytes) {
  if (host.size() <= chunk_bytes) return {host};
  const size_t unit = kSlotAlignment / std::gcd(host.row_bytes, kSlotAlignment);
  const size_t rows = std::max<size_t>(chunk_bytes / host.row_bytes / unit, 1) * unit;
  std::vector<HostRegion> chunks;
  for (size_t row = 0; row < host.rows; row += rows)
    chunks.push_back(
        {host.start + row * host.row_pitch, host.row_bytes, std::min(rows, host.rows - row), 1, host.row_pitch});
  return chunks;
}

}  // namespace calrun::shim
