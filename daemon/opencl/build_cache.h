#pragma once

#include <algorithm>
#include <condition_variable>
#include <list>
#include <map>
#include <mutex>
#include <optional>
#include <string>

namespace calrun::worker::opencl {

// Compiled programs, by everything that affects them. The least recently used go first.
template <class Program>
class BuildCache {
 public:
  BuildCache(size_t most_programs, size_t most_key_bytes)
      : most_programs_(most_programs), most_key_bytes_(most_key_bytes) {}

  // Returns the cached program, or else calls `build` and returns nothing. `build` gives a program to keep, or nothing.
  // While it runs, other callers with this key wait for it, and callers with other keys do not.
  template <class Build>
  std::optional<Program> find_or_build(const std::string& key, const Build& build) {
    // Declared before the lock, so that the driver releases them outside it.
    std::list<std::optional<Program>> evicted;
    std::unique_lock lock(mutex_);
    auto entry = entries_.end();
    finished_.wait(lock, [&] { return (entry = entries_.find(key)) == entries_.end() || entry->second.program; });
    if (entry != entries_.end()) {
      entry->second.last_use = ++uses_;
      return entry->second.program;
    }
    entry = entries_.emplace(key, Entry()).first;
    lock.unlock();
    std::optional<Program> built;
    try {
      built = build();
    } catch (...) {
      lock.lock();
      finish_build(entry, std::nullopt, evicted);
      throw;
    }
    lock.lock();
    finish_build(entry, std::move(built), evicted);
    return std::nullopt;
  }

 private:
  struct Entry {
    // Empty while it is being built.
    std::optional<Program> program;
    uint64_t last_use = UINT64_MAX;
  };
  using Entries = std::map<std::string, Entry>;

  void finish_build(typename Entries::iterator entry, std::optional<Program> built,
                    std::list<std::optional<Program>>& evicted) {
    finished_.notify_all();
    if (!built) {
      entries_.erase(entry);
      return;
    }
    entry->second = {std::move(built), ++uses_};
    ++programs_;
    key_bytes_ += entry->first.size();
    while (programs_ > most_programs_ || key_bytes_ > most_key_bytes_) {
      const auto oldest = std::min_element(entries_.begin(), entries_.end(), [](const auto& a, const auto& b) {
        return a.second.last_use < b.second.last_use;
      });
      --programs_;
      key_bytes_ -= oldest->first.size();
      evicted.push_back(std::move(oldest->second.program));
      entries_.erase(oldest);
    }
  }

  const size_t most_programs_;
  const size_t most_key_bytes_;
  std::mutex mutex_;
  std::condition_variable finished_;
  Entries entries_;
  size_t programs_ = 0;
  size_t key_bytes_ = 0;
  uint64_t uses_ = 0;
};

}  // namespace calrun::worker::opencl
