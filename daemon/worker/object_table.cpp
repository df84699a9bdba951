#include "daemon/worker/object_table.h"

#include <algorithm>

#include "daemon/worker/request.h"
#include "protocol/base/limits.h"
#include "protocol/base/text.h"

namespace calrun::worker {

Object& ObjectTable::get(ObjectKey key_untrusted) const {
  Object* object = find(key_untrusted);
  if (object == nullptr) throw Failure(errors_.unknown_object(key_untrusted));
  return *object;
}

std::vector<Object*> ObjectTable::all(uint32_t kind) const {
  std::vector<Object*> found;
  for (const auto& [key, object] : objects_) {
    if (key.kind == kind) found.push_back(object.get());
  }
  return found;
}

Object& ObjectTable::add(ObjectKey key, std::shared_ptr<Object> object, ObjectKey parent, Lifetime lifetime) {
  forget(key);
  if (objects_.size() >= limits::kObjects)
    throw Explained(errors_.too_many,
                    text("this process has {} objects and allocations, which is the limit", limits::kObjects));
  if (Request::current != nullptr && lifetime == kLasting)
    object->origin.arguments = Request::current->keep_arguments();
  return insert(key, std::move(object), parent);
}

Object& ObjectTable::insert(ObjectKey key, std::shared_ptr<Object> object, ObjectKey parent) {
  Object& added = *objects_.emplace(key, std::move(object)).first->second;
  if (Request::current != nullptr) added.origin.op = Request::current->op;
  added.key = key;
  added.origin.serial = added.serial = ++added_;
  if (parent != ObjectKey()) set_parent(added, parent);
  return added;
}

Object::Origin ObjectTable::note_command() {
  return {Request::current->op, Request::current->keep_arguments(), ++added_};
}

void ObjectTable::borrow(ObjectKey key, ObjectKey parent) {
  if (key.value == 0 || objects_.contains(key)) return;
  Object& borrowed = insert(key, std::make_shared<Object>(), parent);
  if (borrowed.parent) borrowed.traits = borrowed.parent->traits;
}

void ObjectTable::set_parent(Object& object, ObjectKey parent) const {
  if (object.parent) object.parent->children.erase(object.serial);
  const auto found = objects_.find(parent);
  object.parent = found != objects_.end() ? found->second : nullptr;
  if (object.parent) object.parent->children.emplace(object.serial, object.key);
}

void ObjectTable::destroy(ObjectKey key_untrusted, const Object::Release& call) {
  Object& object = get(key_untrusted);
  // While a blocking call has it or a child of it, the end of that call releases it.
  const std::function<bool(ObjectKey)> is_pinned = [&](ObjectKey key) {
    const std::shared_ptr<Object>& held = objects_.at(key);
    return static_cast<size_t>(held.use_count()) > 1 + held->children.size() ||
           std::ranges::any_of(held->children, [&](const auto& child) { return is_pinned(child.second); });
  };
  if (!object.release || !is_pinned(key_untrusted)) {
    if (const int32_t status = call ? call() : object.release()) throw Failure(status);
    object.release = nullptr;
  }
  erase(key_untrusted);
}

void ObjectTable::erase(ObjectKey key) {
  const auto node = objects_.extract(key);
  if (!node) return;
  Object& object = *node.mapped();
  if (object.parent) object.parent->children.erase(object.serial);
  while (!object.children.empty()) erase(object.children.rbegin()->second);
  if (key.kind == ObjectKey::kRange) ranges_.erase(key.value);
  if (key.kind == ObjectKey::kMapping) mappings_.erase(key.value);
}

void ObjectTable::forget(ObjectKey key) {
  Object* object = find(key);
  if (object == nullptr) return;
  object->release = nullptr;
  erase(key);
}

void ObjectTable::clear() {
  std::map<uint64_t, ObjectKey, std::greater<>> newest_first;
  for (const auto& [key, object] : objects_) newest_first.emplace(object->serial, key);
  for (const auto& [serial, key] : newest_first) erase(key);
}

Range& ObjectTable::add_range(std::shared_ptr<Range> range, ObjectKey parent) {
  Range& added = *range;
  const bool is_mapping = added.kind == Range::kMapped;
  RangeMap<Extent>& extents = is_mapping ? mappings_ : ranges_;
  // The addresses have been used again, so whatever lay there is gone.
  forget_overlapping(extents, added.start, added.size);
  add({is_mapping ? ObjectKey::kMapping : ObjectKey::kRange, added.start}, std::move(range), parent);
  extents.add({added.start, added.size, &added});
  return added;
}

Range* ObjectTable::found_in(RangeMap<Extent>& extents, uint64_t address) const {
  const Extent* extent = extents.find(address);
  return extent != nullptr ? static_cast<Range*>(find(extent->range->key)) : nullptr;
}

void ObjectTable::forget_overlapping(RangeMap<Extent>& extents, uint64_t start, size_t size) {
  while (const Extent* extent = extents.find_overlapping(start, size)) forget(extent->range->key);
}

Range& ObjectTable::range_from(uint64_t start_untrusted, std::initializer_list<Range::Kind> kinds) {
  Range* range = range_at(start_untrusted);
  if (range == nullptr || range->start != start_untrusted || std::ranges::count(kinds, range->kind) == 0)
    throw Failure(errors_.unknown_address);
  return *range;
}

void ObjectTable::check_range(uint64_t address_untrusted, size_t size_untrusted) {
  while (size_untrusted != 0) {
    const Extent* extent = ranges_.find(address_untrusted);
    const size_t here =
        extent != nullptr ? std::min(size_untrusted, extent->start + extent->size - address_untrusted) : 0;
    // A program may grow a buffer by reserving the addresses next to it.
    if (extent == nullptr || (here != size_untrusted && extent->range->kind != Range::kReserved))
      throw Failure(errors_.unknown_address);
    address_untrusted += here;
    size_untrusted -= here;
  }
}

}  // namespace calrun::worker
