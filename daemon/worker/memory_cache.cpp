#include "daemon/worker/memory_cache.h"

#include <algorithm>

namespace calrun::worker {
namespace {

// Other workers and programs cannot ask for it back.
constexpr std::chrono::seconds kShelfLife{2};
constexpr size_t kMostPieces = 1024;

bool try_clearing(const std::function<bool()>& clear) {
  try {
    return clear && clear();
  } catch (const std::exception&) {
    return false;
  }
}

}  // namespace

// In each method, the pieces that go are declared before the lock, so that the driver gets them back outside it.

MemoryCache::MemoryCache(size_t most_bytes, WorkerCounters& counters)
    : most_bytes_(most_bytes), counters_(counters), janitor_([this] { tidy(); }) {}

MemoryCache::~MemoryCache() {
  std::unique_lock lock(mutex_);
  is_ending_ = true;
  changed_.notify_all();
  lock.unlock();
  janitor_.join();
}

void MemoryCache::keep(const Class& kind, Piece piece, const void* owner) {
  Entries going;
  const std::lock_guard lock(mutex_);
  if (entries_.empty()) changed_.notify_all();
  entries_.push_back({kind, std::move(piece), owner, Clock::now() + kShelfLife});
  bytes_ += kind.size;
  counters_.cached_memory[kind.device->index] += kind.size;
  while (bytes_ > most_bytes_ || entries_.size() > kMostPieces) move_out(entries_.begin(), going);
}

std::optional<MemoryCache::Piece> MemoryCache::take(const Class& kind, const void* taker) {
  Entries going;
  const std::lock_guard lock(mutex_);
  const auto found = std::find_if(entries_.begin(), entries_.end(), [&](const Entry& entry) {
    return entry.kind == kind && (entry.owner == taker || entry.is_clear) &&
           (!entry.piece.is_idle || entry.piece.is_idle());
  });
  if (found == entries_.end()) return std::nullopt;
  move_out(found, going);
  ++going.front().piece.uses;
  return std::move(going.front().piece);
}

void MemoryCache::hand_over(const void* owner) {
  const std::lock_guard lock(mutex_);
  for (Entry& entry : entries_) {
    if (entry.owner != owner) continue;
    entry.owner = nullptr;
    changed_.notify_all();
  }
}

void MemoryCache::release_those_of(const void* owner) {
  Entries going;
  const std::lock_guard lock(mutex_);
  for (auto next = entries_.begin(); next != entries_.end();) {
    if (const auto entry = next++; entry->owner == owner) move_out(entry, going);
  }
}

bool MemoryCache::release_all() {
  Entries going;
  std::unique_lock lock(mutex_);
  const bool had_any = !entries_.empty();
  while (!entries_.empty()) move_out(entries_.begin(), going);
  // The janitor holds the piece that it is clearing. Its fill can be stuck behind a kernel.
  changed_.wait_for(lock, kShelfLife, [&] { return !is_clearing_; });
  return had_any;
}

void MemoryCache::move_out(Entries::iterator entry, Entries& target) {
  bytes_ -= entry->kind.size;
  counters_.cached_memory[entry->kind.device->index] -= entry->kind.size;
  target.splice(target.end(), entries_, entry);
}

void MemoryCache::tidy() {
  for (std::unique_lock lock(mutex_); !is_ending_;) {
    const auto orphan = std::find_if(entries_.begin(), entries_.end(),
                                     [](const Entry& entry) { return entry.owner == nullptr && !entry.is_clear; });
    Entries going;
    if (entries_.empty()) {
      changed_.wait(lock);
    } else if (const Clock::time_point expiry = entries_.front().expiry; expiry <= Clock::now()) {
      move_out(entries_.begin(), going);
    } else if (orphan == entries_.end()) {
      changed_.wait_until(lock, expiry);
    } else {
      is_clearing_ = orphan->is_being_cleared = true;
      std::optional<Piece> piece = orphan->piece;
      lock.unlock();
      const bool is_clear = (!piece->is_idle || piece->is_idle()) && try_clearing(piece->clear);
      piece.reset();
      lock.lock();
      // It may have been released meanwhile.
      const auto same = std::find_if(entries_.begin(), entries_.end(),
                                     [](const Entry& entry) { return entry.is_being_cleared && !entry.is_clear; });
      is_clearing_ = false;
      changed_.notify_all();
      if (same != entries_.end()) same->is_clear = is_clear;
      if (same != entries_.end() && !is_clear) move_out(same, going);
    }
    if (going.empty()) continue;
    lock.unlock();
    going.clear();
    lock.lock();
  }
}

}  // namespace calrun::worker
