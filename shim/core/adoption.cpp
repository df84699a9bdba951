#include "shim/core/adoption.h"

#include <sys/mman.h>
#include <sys/uio.h>

#include <algorithm>
#include <condition_variable>
#include <cstring>
#include <numeric>
#include <set>
#include <thread>

#include "protocol/base/log.h"
#include "protocol/base/range_map.h"
#include "protocol/base/thread_id.h"
#include "protocol/ipc/fields.h"
#include "shim/core/per_process.h"
#include "shim/core/threads.h"

namespace calrun::shim {
namespace {

// Without a fault if the application has freed it too early, and without a report from memcheck if it is unset.
bool read_own(std::span<const std::byte> own, std::byte* to) {
  const iovec local{to, own.size()};
  const iovec remote{const_cast<std::byte*>(own.data()), own.size()};
  const ssize_t size = process_vm_readv(thread_id(), &local, 1, &remote, 1, 0);
  if (size < 0 && errno != EFAULT) throw_errno("cannot read the program's memory");
  return size == static_cast<ssize_t>(own.size());
}

// Calls `take` for each run of bytes in which `now` differs from `base`.
template <class Take>
void for_each_change(std::span<const std::byte> now, const std::byte* base, const Take& take) {
  if (std::memcmp(now.data(), base, now.size()) == 0) return;
  for (size_t at = 0, end = 0; end < now.size();) {
    for (at = end; at < now.size() && now[at] == base[at];) ++at;
    for (end = at; end < now.size() && now[end] != base[end];) ++end;
    take(at, end - at);
  }
}

// A program may go on to use a stack's pages before it releases them. Another thread's has a small guard below it.
bool is_stack(const MappedRange& range, const MappedRange* below) {
  const auto* frame = static_cast<const std::byte*>(__builtin_frame_address(0));
  return range.name == "[stack]" || (frame >= range.pages.data() && frame < range.pages.data() + range.pages.size()) ||
         (range.inode == 0 && below != nullptr && below->protection == PROT_NONE &&
          below->pages.size() <= size_t{64} << 10 && below->pages.data() + below->pages.size() == range.pages.data());
}

std::vector<MappedRange> replaceable_parts(std::span<std::byte> own, const std::vector<MappedRange>& mappings) {
  std::vector<MappedRange> parts;
  const MappedRange* below = nullptr;
  for (const MappedRange& range : mappings) {
    MappedRange part = range.within(pages_within(own));
    const bool is_special = range.name.starts_with("/dev/") || range.name.starts_with("/anon_hugepage");
    if (!part.pages.empty() && !range.is_shared && (range.protection & PROT_READ) != 0 && !is_special &&
        !is_stack(range, below))
      parts.push_back(std::move(part));
    below = &range;
  }
  return parts;
}

size_t size_of_all(const std::vector<MappedRange>& parts) {
  return std::transform_reduce(parts.begin(), parts.end(), size_t{0}, std::plus(),
                               [](const MappedRange& part) { return part.pages.size(); });
}

}  // namespace

struct Adoption::Registry {
  struct Entry {
    uint64_t start;
    size_t size;
    std::weak_ptr<Adoption> adoption;
  };

  // A running kernel and the host may be waiting for each other's writes.
  void merge_now_and_then() {
    using namespace std::chrono_literals;
    constexpr int kIdleRounds = 100;
    Clock::duration cost{};
    for (int idle = 0;; std::this_thread::sleep_for(std::max<Clock::duration>(1ms, 20 * cost))) {
      std::unique_lock lock(mutex);
      idle = in_use.empty() ? idle + 1 : 0;
      if (idle > kIdleRounds) has_work.wait(lock, [&] { return !in_use.empty(); });
      lock.unlock();
      const Clock::time_point start = Clock::now();
      run_and_log(merge_those_in_use);
      cost = Clock::now() - start;
    }
  }

  // Held while one is made, so that two threads which give the same memory get the same.
  std::mutex making;
  std::mutex mutex;
  RangeMap<Entry> all;
  std::atomic<size_t> count{0};
  // Only those with copied parts.
  std::set<Adoption*> in_use;
  std::atomic<bool> has_any_in_use{false};
  std::condition_variable has_work;
  bool has_thread = false;
};

std::shared_ptr<Adoption> Adoption::of(std::span<std::byte> own, const Supply& supply, size_t reach) {
  auto& registry = per_process<Registry>();
  const std::lock_guard making(registry.making);
  std::shared_ptr<Adoption> adoption;
  if (const std::lock_guard lock(registry.mutex); const auto* entry = registry.all.find(number_of(own.data())))
    adoption = entry->adoption.lock();
  const bool needs_mappings = !pages_within(own).empty() || (adoption && !adoption->replaced_.empty());
  const std::vector<MappedRange> mappings = needs_mappings ? mapped_ranges() : std::vector<MappedRange>();
  const auto is_intact = [&] {
    size_t replaced = 0;
    for (const Pages pages : adoption->replaced_) replaced += pages.size();
    return size_of_all(adoption->still_in_place(mappings)) == replaced;
  };
  if (adoption && adoption->holds(own.data(), std::max(own.size(), reach)) && is_intact()) return adoption;

  adoption =
      std::make_shared<Adoption>(own, supply(pages_around({own.data(), std::max(own.size(), reach)}).size()), mappings);
  const std::lock_guard lock(registry.mutex);
  registry.all.add({number_of(own.data()), own.size(), adoption});
  return adoption;
}

std::pair<size_t, bool> Adoption::copied_of(std::span<std::byte> own) {
  const std::vector<MappedRange> mappings = mapped_ranges();
  const auto is_others = [&](const MappedRange& range) { return range.is_shared && !range.within(own).pages.empty(); };
  return {own.size() - size_of_all(replaceable_parts(own, mappings)), std::ranges::any_of(mappings, is_others)};
}

Adoption::Adoption(std::span<std::byte> own, Block its_twin, const std::vector<MappedRange>& mappings)
    : twin(std::make_shared<Block>(std::move(its_twin))), own_(own) {
  for (const MappedRange& part : replaceable_parts(own, mappings)) replace(part);
  std::byte* next = own.data();
  for (const Pages pages : replaced_) keep_copy({std::exchange(next, pages.data() + pages.size()), pages.data()});
  keep_copy({next, own.data() + own.size()});
  ++per_process<Registry>().count;
}

void Adoption::replace(const MappedRange& part) {
  const size_t size = part.pages.size();
  // An old size of zero makes a second mapping of the same pages.
  void* second = mremap(twin_of(part.pages.data()), 0, size, MREMAP_MAYMOVE);
  if (second == MAP_FAILED) return;
  std::memcpy(twin_of(part.pages.data()), part.pages.data(), size);
  mprotect(second, size, part.protection);
  madvise(second, size, MADV_DODUMP);
  const auto lock = ForkSnapshot::hold_back_forks();
  if (move_pages({static_cast<std::byte*>(second), size}, part.pages.data())) replaced_.push_back(part.pages);
}

void Adoption::keep_copy(std::span<std::byte> part) {
  if (part.empty()) return;
  std::vector<std::byte>& base = copied_.emplace_back(Copied{part, std::vector<std::byte>(part.size())}).base;
  read_own(part, base.data());
  std::ranges::copy(base, twin_of(part.data()));
}

std::vector<MappedRange> Adoption::still_in_place(const std::vector<MappedRange>& mappings) const {
  std::vector<MappedRange> found;
  const auto is_twins = [&](const MappedRange& range) { return !range.within({twin->data(), 1}).pages.empty(); };
  const auto segment = std::ranges::find_if(mappings, is_twins);
  if (segment == mappings.end()) return found;
  const uint64_t first = segment->within({twin->data(), 1}).offset;
  for (const MappedRange& range : mappings) {
    if (range.inode != segment->inode || !is_of_segment(range)) continue;
    MappedRange part = range.within(pages_within(own_));
    if (!part.pages.empty() && part.offset == first + (part.pages.data() - origin_)) found.push_back(std::move(part));
  }
  return found;
}

Adoption::~Adoption() {
  auto& registry = per_process<Registry>();
  if (const std::lock_guard lock(registry.mutex); const auto* entry = registry.all.find(number_of(own_.data()))) {
    if (entry->adoption.expired()) registry.all.erase(entry->start);
  }
  --registry.count;
  if (replaced_.empty()) return;
  try {
    const auto lock = ForkSnapshot::hold_back_forks();
    for (const MappedRange& part : still_in_place(mapped_ranges())) {
      if (!move_pages(private_copy_of(part), part.pages.data())) throw_errno("cannot move pages");
    }
  } catch (const std::exception& error) {
    log::debug("the program's memory stays in shared pages: {}", error.what());
    // Nothing else may get them.
    make_lasting<std::shared_ptr<Block>>(twin);
  }
}

bool Adoption::holds(const void* start, size_t size) const {
  const uint64_t offset = number_of(start) - number_of(own_.data());
  return offset <= own_.size() && size <= own_.size() - offset;
}

Pages Adoption::shared_pages() const {
  return replaced_.empty() ? Pages() : std::ranges::max(replaced_, {}, &Pages::size);
}

void Adoption::merge() {
  constexpr size_t kPiece = 8192;
  std::array<std::byte, kPiece> room;  // NOLINT(cppcoreguidelines-pro-type-member-init): it is filled before each use
  const std::lock_guard lock(mutex_);
  for (Copied& copied : copied_) {
    for (size_t start = 0; start < copied.own.size(); start += kPiece) {
      const std::span own = copied.own.subspan(start, std::min(kPiece, copied.own.size() - start));
      const std::span now(room.data(), own.size());
      std::byte* base = &copied.base[start];
      const auto spread_to = [&](std::byte* other) {
        for_each_change(now, base, [&](size_t at, size_t size) {
          std::memcpy(other + at, now.data() + at, size);
          std::memcpy(base + at, now.data() + at, size);
        });
      };
      if (!read_own(own, now.data())) continue;
      spread_to(twin_of(own.data()));
      std::memcpy(now.data(), twin_of(own.data()), now.size());
      spread_to(own.data());
    }
  }
}

Adoption::Use Adoption::use(const std::shared_ptr<Adoption>& adoption) {
  auto& registry = per_process<Registry>();
  adoption->merge();
  if (const std::lock_guard lock(registry.mutex); adoption->uses_++ == 0 && !adoption->copied_.empty()) {
    registry.in_use.insert(adoption.get());
    registry.has_any_in_use = true;
    if (!std::exchange(registry.has_thread, true))
      start_thread("calrun-merge", [&registry] { registry.merge_now_and_then(); });
    registry.has_work.notify_one();
  }
  return {adoption.get(), [&registry, adoption](Adoption* used) {
            run_and_log([&] { used->merge(); });
            const std::lock_guard lock(registry.mutex);
            if (--used->uses_ == 0) registry.in_use.erase(used);
            registry.has_any_in_use = !registry.in_use.empty();
          }};
}

void Adoption::merge_those_in_use() {
  Registry* registry = PerProcess<Registry>::find();
  if (registry == nullptr || !registry->has_any_in_use.load(std::memory_order_relaxed)) return;
  const std::lock_guard lock(registry->mutex);
  for (Adoption* adoption : registry->in_use) adoption->merge();
}

bool Adoption::are_any() {
  const Registry* registry = PerProcess<Registry>::find();
  return registry != nullptr && registry->count != 0;
}

bool Adoption::is_any_in_use(std::span<std::byte> own) {
  if (!are_any()) return false;
  auto& registry = per_process<Registry>();
  // Declared first, because its end takes the lock.
  std::shared_ptr<Adoption> adoption;
  const std::lock_guard lock(registry.mutex);
  if (const auto* entry = registry.all.find_overlapping(number_of(own.data()), own.size()))
    adoption = entry->adoption.lock();
  return adoption && (adoption->uses_ != 0 || !adoption->holds(own.data(), own.size()));
}

}  // namespace calrun::shim
