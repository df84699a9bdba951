#pragma once

#include <map>
#include <memory>
#include <set>
#include <string>

#include "protocol/ipc/control.h"
#include "protocol/ipc/shared_memory.h"
#include "protocol/policy/page.h"

namespace calrun::supervisor {

// Owns the policy page, and gives each client a slot in it.
class Slots {
 public:
  // When the last copy goes, the client's charges return. That must be before this object ends.
  using Slot = std::shared_ptr<policy::ClientRecord>;

  Slots();

  // `worker` is 0 for a direct client. Throws Error.
  Slot take(pid_t client, const Hello& hello, pid_t worker);
  uint64_t memory_of(const std::string& workload) const;
  // For its clients now, and for those that it gets later.
  void change_policy(const std::string& workload, const PolicyChange& change);
  PolicyChange changes_of(const std::string& workload) const;

  policy::Page& page() const { return memory_.as<policy::Page>(); }
  const Descriptor& file() const { return file_; }

 private:
  struct Account {
    uint32_t number;
    size_t clients;
  };

  void give_back(uint32_t index, const std::string& workload);
  void publish();

  size_t capacity_;
  Descriptor file_;
  SharedMemory memory_;
  std::set<uint32_t> taken_;
  std::map<std::string, Account> accounts_;
  std::map<std::string, PolicyChange> changes_;
  uint32_t accounts_opened_ = 0;
};

// Whether this process has a service's policy page.
bool maps_policy_page(pid_t process);

}  // namespace calrun::supervisor
