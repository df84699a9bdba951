#include "daemon/worker/handle_table.h"

#include <algorithm>

#include "protocol/error.h"
#include "protocol/limits.h"

namespace calrun::worker {

void HandleTable::bind(Name name_untrusted, std::unique_ptr<Resource> resource) {
  const size_t index = name_untrusted.index;
  if (index == 0 || index > limits::kObjects) throw ProtocolError("a new object's name is out of range");
  if (index >= entries_.size()) entries_.resize(index + 1);
  if (entries_[index].resource) throw ProtocolError("a new object's name is taken");
  entries_[index] = {std::move(resource), ++bindings_, name_untrusted.generation};
}

std::unique_ptr<Resource> HandleTable::take(Name name_untrusted) {
  return find_any(name_untrusted) != nullptr ? std::move(entries_[name_untrusted.index].resource) : nullptr;
}

void HandleTable::clear() {
  std::sort(entries_.begin(), entries_.end(), [](const Entry& a, const Entry& b) { return a.serial < b.serial; });
  while (!entries_.empty()) entries_.pop_back();
}

}  // namespace calrun::worker
