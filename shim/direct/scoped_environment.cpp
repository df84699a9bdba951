#include "shim/direct/scoped_environment.h"

#include <unistd.h>

#include <algorithm>
#include <list>
#include <set>
#include <vector>

#include "shim/core/per_process.h"

namespace calrun::shim {

void ScopedEnvironment::apply(const Environment& from, const Environment& to) {
  if (from == to) return;
  struct Kept {
    std::mutex mutex;
    std::set<std::string> assignments;
    std::list<std::vector<char*>> lists;
  };
  Kept& kept = per_process<Kept>();
  const std::lock_guard lock(kept.mutex);
  const auto differs = [&](std::string_view name) {
    return from.contains(name) != to.contains(name) || value_of(from, name) != value_of(to, name);
  };

  std::vector<char*> list;
  for (char** entry = environ; entry != nullptr && *entry != nullptr; ++entry) {
    const std::string_view assignment = *entry;
    if (!differs(assignment.substr(0, assignment.find('=')))) list.push_back(*entry);
  }
  for (const auto& [name, value] : to) {
    if (differs(name))
      list.push_back(
          const_cast<char*>(kept.assignments.insert(std::string(name).append("=").append(value)).first->c_str()));
  }
  list.push_back(nullptr);
  const auto same = std::ranges::find(kept.lists, list);
  std::atomic_ref(environ).store((same != kept.lists.end() ? *same : kept.lists.emplace_back(std::move(list))).data());
}

}  // namespace calrun::shim
