#pragma once

#include <functional>
#include <memory>
#include <set>
#include <unordered_map>

#include "daemon/cuda/code_traits.h"
#include "daemon/cuda/driver.h"

namespace calrun::worker::cuda {

// The driver's handles that one client may use, and what it owns of them. For the session's thread only.
class Ledger {
 public:
  struct Key {
    uint32_t kind = Kinds::kCount;
    uint64_t value = 0;
    bool operator==(const Key&) const = default;
    bool operator<(const Key& other) const { return std::pair(kind, value) < std::pair(other.kind, other.value); }
  };

  struct Entry {
    // An entry goes with its parent.
    Key parent;
    // Null if the client only borrows it from the parent.
    std::function<CUresult()> release = {};
    std::shared_ptr<void> state = {};
    CodeTraits traits = {};
    std::set<Key> children = {};

    template <class State>
    State& as() const {
      return *static_cast<State*>(state.get());
    }
  };

  template <class Kind>
  static Key key_of(Raw<Kind> handle) {
    return {kKindOf<Kind>, number_of(handle)};
  }

  size_t size() const { return entries_.size(); }
  Entry* find(Key key_untrusted);
  // Throws the API's code for an invalid handle of that kind.
  Entry& get(Key key_untrusted);
  // A handle that the driver has just made. Any entry that it had is stale.
  Entry& add(Key key, Entry entry);
  // A handle that a query gave. Nothing happens if it is known or null.
  void borrow(Key key, Key parent);
  void set_parent(Key key, Key parent);

  // For the API's destroy calls. The entry stays if the driver objects.
  CUresult destroy(Key key_untrusted);
  // Releases its children, and forgets it without releasing it.
  void forget(Key key);
  // Releases everything that belongs to no parent, kind by kind, so that users go before what they use.
  void clear();

 private:
  struct Hash {
    size_t operator()(const Key& key) const { return key.value ^ key.kind; }
  };

  void drop(Key key);

  std::unordered_map<Key, Entry, Hash> entries_;
};

}  // namespace calrun::worker::cuda
