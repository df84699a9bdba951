#include "daemon/supervisor/workloads.h"

#include "protocol/error.h"

namespace calrun::supervisor {

std::shared_ptr<Workloads::Account> Workloads::account_of(const std::string& workload) {
  if (const auto found = open_.find(workload); found != open_.end()) return found->second.lock();
  auto& accounts = page_.as<Accounts>();
  if (open_.size() == accounts.size()) throw Error("it has too many workloads");
  const auto index = static_cast<uint32_t>(closed_.empty() ? open_.size() : closed_.extract(closed_.begin()).value());
  accounts.at(index) = 0;
  std::shared_ptr<Account> account(new Account{index, accounts.at(index)}, [this, workload](const Account* closing) {
    closed_.insert(closing->index);
    delete closing;
    open_.erase(workload);
  });
  open_.emplace(workload, account);
  return account;
}

}  // namespace calrun::supervisor
