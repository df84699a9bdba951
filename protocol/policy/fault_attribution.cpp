#include "protocol/policy/fault_attribution.h"

#include <mutex>
#include <span>

#include "protocol/base/text.h"

namespace calrun {

std::string attribute_fault(WorkerCounters& counters, policy::Page& page, pid_t worker, Fault fault) {
  static std::mutex judging;
  const std::lock_guard lock(judging);
  uint32_t& count = counters.attributed_count;
  if (!counters.is_poisoned.exchange(true)) {
    for (const policy::ClientRecord& client : page.used_slots()) {
      const bool is_busy = client.running > 0 || (fault == Fault::kOfProcess && client.is_in_call);
      if (client.account == 0 || client.worker != worker || !is_busy) continue;
      if (count < counters.attributed.size()) counters.attributed[count] = client.pid;
      ++count;
    }
  }
  if (count == 0) return {};
  if (count == 1) return text(" while only process {} had work running", counters.attributed.front());
  if (count > counters.attributed.size()) return text(" while {} processes had work running", count);
  std::vector<std::string> named;
  for (const int32_t pid : std::span(counters.attributed).first(count)) named.push_back(std::to_string(pid));
  return text(" while processes {} had work running", join(named, ", "));
}

}  // namespace calrun
