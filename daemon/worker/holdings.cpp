#include "daemon/worker/holdings.h"

#include <future>
#include <thread>

namespace calrun::worker {
namespace {

// Small enough that a client which wakes finds the driver free at once.
constexpr size_t kBytesInPart = size_t{4} << 20;

using Parts = std::vector<std::function<void()>>;

template <class Move>
void add_parts(Parts& parts, const HostCopy& copy, HostCopy::Access access, size_t step, const Move& move) {
  for (size_t start = 0; start < copy.size; start += step) {
    parts.emplace_back([&copy, &move, access, start, bytes = std::min(step, copy.size - start)] {
      copy.open(access, start, bytes, [&](std::span<std::byte> pages) { move(start, pages); });
    });
  }
}

// Getting and mapping pages takes longer than the driver's copy, so several threads do it.
void run_together(const Parts& parts) {
  std::atomic<size_t> next{0};
  const auto work = [&] {
    for (size_t own = 0; (own = next++) < parts.size();) parts[own]();
  };
  std::vector<std::future<void>> helpers(
      std::min<size_t>({parts.size() / 4, std::max(std::thread::hardware_concurrency(), 1U), 8}));
  for (auto& helper : helpers) helper = std::async(std::launch::async, work);
  if (helpers.empty()) work();
  for (auto& helper : helpers) helper.get();
}

}  // namespace

uint64_t Saving::room_for(const Holdings& holdings) {
  uint64_t bytes = 0;
  for (const Holding& holding : holdings.movable) bytes += holding.object->copy ? 0 : holding.size;
  return bytes;
}

Saving::Saving(const Holdings& holdings, HostCopies& file) {
  for (const Holding& holding : holdings.movable) {
    std::shared_ptr<HostCopy>& copy = holding.object->copy;
    if (holding.size == 0) continue;
    if (!copy) copy = file.add(holding.size);
    if (!copy->is_current) entries_.push_back({copy, holding.read, holding.is_indivisible});
  }
}

void Saving::run(const std::atomic<bool>* is_cancelled) {
  Parts parts;
  for (const Entry& entry : entries_)
    add_parts(parts, *entry.copy, HostCopy::kWrite, entry.is_indivisible ? entry.copy->size : kBytesInPart, entry.read);
  if (is_cancelled == nullptr) run_together(parts);
  for (auto part = parts.begin(); is_cancelled != nullptr && !*is_cancelled && part != parts.end(); ++part) (*part)();
  // They hold the driver's objects.
  for (Entry& entry : entries_) entry.read = nullptr;
}

void Saving::mark_current() const {
  for (const Entry& entry : entries_) entry.copy->is_current = true;
}

void write_back(const std::vector<const Holding*>& holdings) {
  Parts parts;
  for (const Holding* holding : holdings) {
    if (holding->write) add_parts(parts, *holding->object->copy, HostCopy::kRead, kBytesInPart, holding->write);
  }
  run_together(parts);
}

}  // namespace calrun::worker
