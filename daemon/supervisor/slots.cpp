#include "daemon/supervisor/slots.h"

#include <sys/resource.h>

#include "protocol/base/files.h"
#include "protocol/base/text.h"
#include "protocol/config/job.h"
#include "protocol/policy/scheduler.h"

namespace calrun::supervisor {
namespace {

using policy::ClientRecord;

constexpr const char* kPageName = "calrun-policy";
constexpr size_t kMostSlots = std::tuple_size_v<decltype(policy::Page::clients)>;

// `Policy` is a PolicyChange too, or a ClientPolicy that others are reading.
template <class Policy>
void apply(const PolicyChange& change, Policy& policy) {
  const auto set = [&](PolicyChange::Field field, auto& target, auto value) {
    if ((change.fields & field) != 0) std::atomic_ref(target).store(value);
  };
  set(PolicyChange::kPriority, policy.priority, change.priority);
  set(PolicyChange::kComputeLimit, policy.compute_limit, change.compute_limit);
  // So that there is no moment without a limit.
  if (change.memory_limit.bytes != 0)
    set(PolicyChange::kMemoryLimit, policy.memory_limit.bytes, change.memory_limit.bytes);
  set(PolicyChange::kMemoryLimit, policy.memory_limit.percent, change.memory_limit.percent);
  set(PolicyChange::kMemoryLimit, policy.memory_limit.bytes, change.memory_limit.bytes);
}

// A job with a small limit on file sizes can still go direct.
size_t slots_that_fit() {
  rlimit limit{};
  getrlimit(RLIMIT_FSIZE, &limit);
  const size_t room = limit.rlim_cur - std::min<size_t>(limit.rlim_cur, policy::kBytesBeforeSlots);
  return std::clamp<size_t>(room / sizeof(ClientRecord), 1, kMostSlots);
}

}  // namespace

Slots::Slots()
    : capacity_(slots_that_fit()),
      file_(create_sealed_file(kPageName, policy::kBytesBeforeSlots + capacity_ * sizeof(ClientRecord))),
      memory_(file_) {}

Slots::Slot Slots::take(pid_t client, const Hello& hello, pid_t worker) {
  uint32_t index = 0;
  for (auto next = taken_.begin(); next != taken_.end() && *next == index; ++next) ++index;
  if (index == capacity_)
    throw Error(text("all its {} client slots are taken{}", capacity_, capacity_ < kMostSlots ? " (ulimit -f)" : ""));
  Account& account = accounts_[hello.workload];
  if (account.clients++ == 0) account.number = accounts_opened_++ % UINT32_MAX + 1;
  ClientRecord& record = *std::construct_at(&page().clients.at(index));
  record.pid = client;
  record.worker = worker;
  record.is_rank = hello.client_policy.rank >= 0 || hello.workload.starts_with(kSharedServicePrefix);
  record.client_policy = hello.client_policy;
  apply(changes_of(hello.workload), record.client_policy);
  record.account = account.number;
  taken_.insert(index);
  publish();
  return {&record, [this, index, workload = hello.workload](ClientRecord* /*record*/) { give_back(index, workload); }};
}

void Slots::give_back(uint32_t index, const std::string& workload) {
  page().clients.at(index).account = 0;
  policy::forget_launches(page(), index);
  taken_.erase(index);
  publish();
  if (--accounts_.at(workload).clients != 0) return;
  accounts_.erase(workload);
  // A process group's number comes again.
  if (workload.starts_with("pgid-")) changes_.erase(workload);
}

void Slots::publish() {
  page().slots = taken_.empty() ? 0 : *taken_.rbegin() + 1;
  page().taken = taken_.size();
}

uint64_t Slots::memory_of(const std::string& workload) const {
  const auto found = accounts_.find(workload);
  return found != accounts_.end() ? page().memory_of_workload(found->second.number) : 0;
}

void Slots::change_policy(const std::string& workload, const PolicyChange& change) {
  if (change.priority > Priority::kHigh || !(change.compute_limit >= 0 && change.compute_limit <= 1) ||
      !(change.memory_limit.percent >= 0 && change.memory_limit.percent <= 100))
    throw ProtocolError("unknown policy");
  if (changes_.size() >= limits::kClients)
    std::erase_if(changes_, [&](const auto& each) { return !accounts_.contains(each.first); });
  PolicyChange& all = changes_[workload];
  apply(change, all);
  all.fields |= change.fields;
  const auto account = accounts_.find(workload);
  for (ClientRecord& client : page().used_slots()) {
    if (account == accounts_.end() || client.account != account->second.number) continue;
    apply(change, client.client_policy);
    if ((change.fields & PolicyChange::kComputeLimit) != 0) client.device_time.paused_until = 0;
  }
  page().announce();
}

PolicyChange Slots::changes_of(const std::string& workload) const {
  const auto found = changes_.find(workload);
  return found != changes_.end() ? found->second : PolicyChange();
}

bool maps_policy_page(pid_t process) {
  return read_file(text("/proc/{}/maps", process)).value_or("").find(kPageName) != std::string::npos;
}

}  // namespace calrun::supervisor
