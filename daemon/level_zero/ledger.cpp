#include "daemon/level_zero/ledger.h"

#include <map>
#include <utility>

namespace calrun::worker::level_zero {

Ledger::Entry& Ledger::get(const Key& key) {
  require(key.second != nullptr, ZE_RESULT_ERROR_INVALID_NULL_HANDLE);
  const auto found = entries_.find(key);
  require(found != entries_.end());
  return found->second;
}

void Ledger::clear() {
  std::map<uint64_t, Entry, std::greater<>> newest_first;
  for (auto& [key, entry] : std::exchange(entries_, {})) newest_first.emplace(entry.serial, std::move(entry));
  for (; !newest_first.empty(); newest_first.erase(newest_first.begin())) {
    if (const auto& release = newest_first.begin()->second.release) release();
  }
}

}  // namespace calrun::worker::level_zero
