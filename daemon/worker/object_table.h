#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <unordered_map>
#include <vector>

#include "daemon/worker/blocking_calls.h"
#include "daemon/worker/host_copy.h"
#include "daemon/worker/memory_cache.h"
#include "protocol/base/range_map.h"
#include "protocol/policy/tenant.h"

namespace calrun::worker {

struct ObjectKey {
  // An API numbers its own kinds, below these.
  enum : uint32_t { kRange = UINT32_MAX - 2, kMapping, kNone };

  uint32_t kind = kNone;
  // The driver's handle, or the id that the shim has given.
  uint64_t value = 0;

  bool operator==(const ObjectKey&) const = default;
};

// What a module's kernels may do besides computing.
struct CodeTraits {
  bool may_print = false;
  bool may_assert = false;

  void include(const CodeTraits& other) {
    may_print = may_print || other.may_print;
    may_assert = may_assert || other.may_assert;
  }
};

// Something that a client may name. An API keeps more of it in `state`, or in a class derived from this one.
struct Object {
  // Gives it back to the driver, and returns the driver's status.
  using Release = std::function<int32_t()>;

  // The command that made it, and that command's arguments as they came on the wire.
  struct Origin {
    uint16_t op = 0;
    std::shared_ptr<const std::vector<std::byte>> arguments;
    // Its place among those of its client.
    uint64_t serial = 0;
  };

  explicit Object(Release its_release = {}, std::shared_ptr<void> its_state = {})
      : release(std::move(its_release)), state(std::move(its_state)) {}
  Object(const Object&) = delete;
  Object& operator=(const Object&) = delete;
  virtual ~Object() {
    if (release) release();
  }

  template <class State>
  State& as() const {
    return *static_cast<State*>(state.get());
  }

  // First, so that it ends last.
  policy::Tenant::Charge charge;
  // Its contents on the host, if they have been there, and whether they are only there.
  std::shared_ptr<HostCopy> copy;
  policy::Tenant::Charge suspended;
  // Null if the client only borrows it.
  Release release;
  std::shared_ptr<void> state;
  CodeTraits traits;

  // The table sets the rest.
  Origin origin;
  uint64_t serial = 0;
  // It goes with its parent.
  std::shared_ptr<Object> parent;
  ObjectKey key;
  std::map<uint64_t, ObjectKey> children;
};

// Addresses that a client may name in a call. Any other could be a neighbour's, or the worker's own memory.
struct Range : Object {
  enum Kind { kAllocated, kPooled, kOfGraph, kReserved, kPinned, kOpened, kGlobal, kMapped };

  // The memory goes back when the last holder of `hold` lets go. It becomes the state.
  Range(Kind its_kind, uint64_t its_start, size_t its_size, std::shared_ptr<void> hold = {})
      : Object({}, std::move(hold)), kind(its_kind), start(its_start), size(its_size) {}

  const Kind kind;
  const uint64_t start;
  const size_t size;
  // The device or real context that it lies in, as the API has it.
  void* place = nullptr;
  // How often the client has opened its IPC handle.
  size_t opened = 0;
  // For an API that then keeps its handles in the state.
  bool is_exported = false;
  // Its addresses outlast its memory. The state is then the API's MovableMemory.
  bool is_movable = false;
  // The driver's id for its first memory, once that has been asked.
  uint64_t first_id = 0;
  // If it may go to the cache: its class there, how to clear it, and how often it has come from there.
  std::optional<MemoryCache::Class> reusable_as;
  std::function<bool()> clear;
  uint64_t uses = 0;
};

// All that one client may name, and what it owns of that: valid whenever the client dies.
class ObjectTable {
 public:
  // The API's codes.
  struct Errors {
    int32_t (*unknown_object)(ObjectKey key);
    int32_t unknown_address;
    int32_t too_many;
  };

  explicit ObjectTable(Errors errors) : errors_(errors) {}
  ObjectTable(const ObjectTable&) = delete;
  ObjectTable& operator=(const ObjectTable&) = delete;
  ~ObjectTable() { clear(); }

  Object* find(ObjectKey key_untrusted) const {
    const auto found = objects_.find(key_untrusted);
    if (found == objects_.end()) return nullptr;
    BlockingCalls::pin(found->second);
    return found->second.get();
  }
  Object& get(ObjectKey key_untrusted) const;
  // For the current command, which has changed an object.
  Object::Origin note_command();
  size_t size() const { return objects_.size(); }
  // Of one kind, in no order.
  std::vector<Object*> all(uint32_t kind) const;

  // What the current command has just made. Any object of that key is stale. Past the limit on objects it is released,
  // and this throws. An event is made with each launch, and its arguments are not kept.
  enum Lifetime { kLasting, kFleeting };
  Object& add(ObjectKey key, std::shared_ptr<Object> object, ObjectKey parent = {}, Lifetime lifetime = kLasting);
  Object& own(ObjectKey key, Object::Release release, std::shared_ptr<void> state = {}, ObjectKey parent = {}) {
    return add(key, std::make_shared<Object>(std::move(release), std::move(state)), parent);
  }
  // A handle that a query gave. It has its parent's traits. Nothing happens if it is known or null.
  void borrow(ObjectKey key, ObjectKey parent = {});
  void set_parent(Object& object, ObjectKey parent) const;

  // For an API's destroy calls: releases it, by `call` if that is given, and throws and keeps it if the driver objects.
  void destroy(ObjectKey key_untrusted, const Object::Release& call = {});
  // These remove its children too. The second is for what the driver has destroyed already.
  void erase(ObjectKey key);
  void forget(ObjectKey key);
  // Releases everything, the newest first.
  void clear();

  Range& add_range(std::shared_ptr<Range> range, ObjectKey parent = {});
  // The range that has this address, or null. Mappings lie within reserved ranges, and are found apart.
  Range* range_at(uint64_t address_untrusted) { return found_in(ranges_, address_untrusted); }
  Range* mapping_at(uint64_t address_untrusted) { return found_in(mappings_, address_untrusted); }
  // These throw unless such a range starts there, and unless all these bytes are the client's.
  Range& range_from(uint64_t start_untrusted, std::initializer_list<Range::Kind> kinds);
  void check_range(uint64_t address_untrusted, size_t size_untrusted);
  // The driver has unmapped them.
  void forget_mappings(uint64_t start, size_t size) { forget_overlapping(mappings_, start, size); }

 private:
  struct Hash {
    size_t operator()(const ObjectKey& key) const noexcept { return key.value ^ key.kind; }
  };
  struct Extent {
    uint64_t start;
    size_t size;
    Range* range;
  };

  Range* found_in(RangeMap<Extent>& extents, uint64_t address) const;
  void forget_overlapping(RangeMap<Extent>& extents, uint64_t start, size_t size);
  Object& insert(ObjectKey key, std::shared_ptr<Object> object, ObjectKey parent);

  const Errors errors_;
  uint64_t added_ = 0;
  std::unordered_map<ObjectKey, std::shared_ptr<Object>, Hash> objects_;
  RangeMap<Extent> ranges_;
  RangeMap<Extent> mappings_;
};

}  // namespace calrun::worker
