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
  if (--accounts_.at(workload).clients == 0) accounts_.erase(workload);
}

void Slots::publish() {
  page().slots = taken_.empty() ? 0 : *taken_.rbegin() + 1;
  page().taken = taken_.size();
}

uint64_t Slots::memory_of(const std::string& workload) const {
  const auto found = accounts_.find(workload);
  return found != accounts_.end() ? page().memory_of_workload(found->second.number) : 0;
}

bool maps_policy_page(pid_t process) {
  return read_file(text("/proc/{}/maps", process)).value_or("").find(kPageName) != std::string::npos;
}

}  // namespace calrun::supervisor
