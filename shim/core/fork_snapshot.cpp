#include "shim/core/fork_snapshot.h"

#include <pthread.h>
#include <sys/mman.h>

#include <algorithm>

#include "shim/core/per_process.h"
#include "shim/core/threads.h"

namespace calrun::shim {
namespace {

struct Snapshots {
  struct Copy {
    Pages pages;
    std::byte* place;
  };

  std::mutex mutex;
  std::list<Pages> wanted;
  std::vector<Copy> copies;
};

// The child's own state starts empty, so this is how it finds its parent's.
thread_local Snapshots* forking = nullptr;

// Small blocks share pages.
std::vector<Pages> joined(std::list<Pages> all) {
  all.sort([](Pages left, Pages right) { return left.data() < right.data(); });
  std::vector<Pages> runs;
  for (const Pages next : all) {
    if (runs.empty() || runs.back().data() + runs.back().size() < next.data()) {
      runs.push_back(next);
    } else {
      runs.back() = {runs.back().data(),
                     std::max<size_t>(runs.back().size(), next.data() + next.size() - runs.back().data())};
    }
  }
  return runs;
}

// In the parent, which may write again as soon as it has forked.
void copy_before_fork() {
  if ((forking = PerProcess<Snapshots>::find()) == nullptr) return;
  forking->mutex.lock();
  if (forking->wanted.empty()) return;
  run_and_log([] {
    const std::vector<Pages> runs = joined(forking->wanted);
    for (const MappedRange& range : mapped_ranges()) {
      if (!is_of_segment(range)) continue;
      const auto is_before = [&](Pages run) { return run.data() + run.size() <= range.pages.data(); };
      for (auto run = std::ranges::partition_point(runs, is_before); run != runs.end(); ++run) {
        const MappedRange part = range.within(*run);
        if (part.pages.empty()) break;
        forking->copies.push_back({private_copy_of(part), part.pages.data()});
      }
    }
  });
}

void drop_copies() {
  if (forking == nullptr) return;
  for (const auto& copy : std::exchange(forking->copies, {})) munmap(copy.pages.data(), copy.pages.size());
  forking->mutex.unlock();
}

void put_copies_in_place() {
  if (forking == nullptr) return;
  for (const auto& copy : forking->copies) move_pages(copy.pages, copy.place);
}

}  // namespace

ForkSnapshot::ForkSnapshot(std::span<std::byte> bytes) {
  [[maybe_unused]] static const int once = pthread_atfork(copy_before_fork, drop_copies, put_copies_in_place);
  const auto lock = hold_back_forks();
  std::list<Pages>& wanted = per_process<Snapshots>().wanted;
  entry_ = wanted.insert(wanted.end(), pages_around(bytes));
}

ForkSnapshot::~ForkSnapshot() {
  const auto lock = hold_back_forks();
  per_process<Snapshots>().wanted.erase(entry_);
}

std::unique_lock<std::mutex> ForkSnapshot::hold_back_forks() {
  return std::unique_lock(per_process<Snapshots>().mutex);
}

}  // namespace calrun::shim
