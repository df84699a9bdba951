#pragma once

#include <functional>
#include <memory>
#include <typeindex>
#include <unordered_map>

#include "daemon/level_zero/driver.h"

namespace calrun::worker::level_zero {

// The driver's handles that one client may use, and what it owns of them. For the session's thread only.
class Ledger {
 public:
  struct Entry {
    // Null if the client only borrows it.
    std::function<void()> release = {};
    std::shared_ptr<void> state = {};
    uint64_t serial = 0;
  };

  // Throws the API's code for an invalid handle.
  template <IsHandle Handle>
  Entry& get(Handle handle_untrusted) {
    return get({typeid(Handle), handle_untrusted});
  }
  template <class State, IsHandle Handle>
  State& state_of(Handle handle_untrusted) {
    auto* state = static_cast<State*>(get(handle_untrusted).state.get());
    // A handle that a query has lent has none.
    require(state != nullptr);
    return *state;
  }
  template <IsHandle Handle>
  void own(Handle handle, Entry entry) {
    entry.serial = ++made_;
    entries_.insert_or_assign({typeid(Handle), handle}, std::move(entry));
  }
  template <IsHandle Handle>
  void borrow(Handle handle) {
    if (handle != nullptr) entries_.try_emplace({typeid(Handle), handle});
  }
  // The driver has destroyed it.
  template <IsHandle Handle>
  void forget(Handle handle) {
    entries_.erase({typeid(Handle), handle});
  }
  template <IsHandle Handle>
  std::vector<Handle> all() const {
    std::vector<Handle> found;
    for (const auto& [key, entry] : entries_) {
      if (key.first == typeid(Handle)) found.push_back(static_cast<Handle>(key.second));
    }
    return found;
  }
  size_t size() const { return entries_.size(); }
  // Releases everything, the newest first.
  void clear();

 private:
  using Key = std::pair<std::type_index, void*>;
  struct Hash {
    size_t operator()(const Key& key) const { return number_of(key.second); }
  };

  Entry& get(const Key& key);

  std::unordered_map<Key, Entry, Hash> entries_;
  uint64_t made_ = 0;
};

}  // namespace calrun::worker::level_zero
