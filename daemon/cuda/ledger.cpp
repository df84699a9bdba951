#include "daemon/cuda/ledger.h"

namespace calrun::worker::cuda {

Ledger::Entry* Ledger::find(Key key_untrusted) {
  const auto found = entries_.find(key_untrusted);
  return found == entries_.end() ? nullptr : &found->second;
}

Ledger::Entry& Ledger::get(Key key_untrusted) {
  if (Entry* entry = find(key_untrusted)) return *entry;
  require(key_untrusted.kind != kKindOf<CUcontext>, CUDA_ERROR_INVALID_CONTEXT);
  // The newer parts of the API have no code of their own for this.
  throw Failure(key_untrusted.kind < kKindOf<Texture> ? CUDA_ERROR_INVALID_HANDLE : CUDA_ERROR_INVALID_VALUE);
}

Ledger::Entry& Ledger::add(Key key, Entry entry) {
  forget(key);
  const Key parent = std::exchange(entry.parent, {});
  Entry& added = entries_.emplace(key, std::move(entry)).first->second;
  set_parent(key, parent);
  return added;
}

void Ledger::borrow(Key key, Key parent) {
  if (key.value == 0 || find(key) != nullptr) return;
  // A node's neighbours belong to its graph, and not to the node.
  if (parent.kind == key.kind && key.kind == kKindOf<CUgraphNode>) parent = get(parent).parent;
  const Entry* owner = find(parent);
  add(key, {.parent = parent, .traits = owner != nullptr ? owner->traits : CodeTraits()});
}

void Ledger::set_parent(Key key, Key parent) {
  Entry& entry = get(key);
  if (Entry* old = find(entry.parent)) old->children.erase(key);
  Entry* adopter = find(parent);
  entry.parent = adopter != nullptr ? parent : Key();
  if (adopter != nullptr) adopter->children.insert(key);
}

CUresult Ledger::destroy(Key key_untrusted) {
  Entry& entry = get(key_untrusted);
  if (key_untrusted.kind == kKindOf<CUgraphNode>) {
    check(driver().cuGraphDestroyNode(reinterpret_cast<CUgraphNode>(key_untrusted.value)));
  } else {
    require(entry.release != nullptr,
            key_untrusted.kind == kKindOf<CUmodule> ? CUDA_ERROR_NOT_PERMITTED : CUDA_ERROR_INVALID_VALUE);
    check(entry.release());
  }
  forget(key_untrusted);
  return CUDA_SUCCESS;
}

void Ledger::drop(Key key) {
  const Entry* entry = find(key);
  if (entry != nullptr && entry->release) entry->release();
  forget(key);
}

void Ledger::forget(Key key) {
  Entry* entry = find(key);
  if (entry == nullptr) return;
  while (!entry->children.empty()) drop(*entry->children.rbegin());
  set_parent(key, {});
  entries_.erase(key);
}

void Ledger::clear() {
  std::set<Key> roots;
  for (const auto& [key, entry] : entries_) {
    if (entry.parent == Key()) roots.insert(key);
  }
  while (!roots.empty()) drop(roots.extract(std::prev(roots.end())).value());
}

}  // namespace calrun::worker::cuda
