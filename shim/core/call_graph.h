#pragma once

#include <map>
#include <set>
#include <vector>

namespace calrun::shim {

// For telling which of a program's functions can reach printf.
template <class Name>
class CallGraph {
 public:
  void add_call(const Name& caller, const Name& callee) { callers_[callee].push_back(caller); }
  // These, and whatever calls them however indirectly.
  std::set<Name> callers_of(std::vector<Name> callees) const {
    std::set<Name> found(callees.begin(), callees.end());
    while (!callees.empty()) {
      const auto entry = callers_.find(callees.back());
      callees.pop_back();
      if (entry == callers_.end()) continue;
      for (const Name& caller : entry->second) {
        if (found.insert(caller).second) callees.push_back(caller);
      }
    }
    return found;
  }

 private:
  std::map<Name, std::vector<Name>> callers_;
};

}  // namespace calrun::shim
