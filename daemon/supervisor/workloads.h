#pragma once

#include <map>
#include <memory>
#include <set>
#include <string>

#include "protocol/shared_memory.h"
#include "protocol/worker_page.h"

namespace calrun::supervisor {

// Gives each workload one account, in which all workers enter its device memory.
class Workloads {
 public:
  struct Account {
    uint32_t index;
    std::atomic<uint64_t>& memory;
  };

  // It is closed when its last holder lets go, which must be before this object ends. Throws Error.
  std::shared_ptr<Account> account_of(const std::string& workload);
  const Descriptor& file() const { return file_; }

 private:
  Descriptor file_ = create_sealed_file("calrun-accounts", sizeof(Accounts));
  SharedMemory page_{file_};
  std::map<std::string, std::weak_ptr<Account>> open_;
  std::set<uint32_t> closed_;
};

}  // namespace calrun::supervisor
