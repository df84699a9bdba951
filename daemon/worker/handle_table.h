#pragma once

#include <memory>
#include <typeinfo>
#include <vector>

#include "protocol/commands.h"

namespace calrun::worker {

// Something that a client owns. Its destructor gives it back to the driver.
struct Resource {
  Resource() = default;
  Resource(const Resource&) = delete;
  Resource& operator=(const Resource&) = delete;
  virtual ~Resource() = default;
};

// Resolves one client's names, and is the ledger of what that client owns: valid whenever the client dies.
// For the session's thread only.
class HandleTable {
 public:
  HandleTable() = default;
  HandleTable(const HandleTable&) = delete;
  HandleTable& operator=(const HandleTable&) = delete;
  ~HandleTable() { clear(); }

  // Throws ProtocolError for a name that is taken or wild.
  void bind(Name name_untrusted, std::unique_ptr<Resource> resource);

  // Null for a name that is unknown, stale or of another kind.
  template <class Kind>
  Kind* find(Name name_untrusted) const {
    Resource* resource = find_any(name_untrusted);
    return resource != nullptr && typeid(*resource) == typeid(Kind) ? static_cast<Kind*>(resource) : nullptr;
  }

  template <class Kind, class Visit>
  void for_each(const Visit& visit) const {
    for (const Entry& entry : entries_) {
      if (const auto* found = dynamic_cast<const Kind*>(entry.resource.get())) visit(*found);
    }
  }

  // An unknown name is no error: its creation may have been posted and have failed.
  std::unique_ptr<Resource> take(Name name_untrusted);
  void erase(Name name_untrusted) { take(name_untrusted); }
  // Releases everything, the newest first.
  void clear();

 private:
  struct Entry {
    std::unique_ptr<Resource> resource;
    uint64_t serial = 0;
    uint32_t generation = 0;
  };

  Resource* find_any(Name name) const {
    if (name.index >= entries_.size() || entries_[name.index].generation != name.generation) return nullptr;
    return entries_[name.index].resource.get();
  }

  std::vector<Entry> entries_;
  uint64_t bindings_ = 0;
};

}  // namespace calrun::worker
