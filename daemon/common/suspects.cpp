#include "daemon/common/suspects.h"

#include <algorithm>
#include <mutex>
#include <span>

#include "protocol/text.h"

namespace calrun {

std::string record_fault(WorkerCounters& counters, Fault fault) {
  static std::mutex judging;
  const std::lock_guard lock(judging);
  const bool is_first = !counters.is_spent.exchange(true);
  std::vector<std::string> suspects;
  for (ClientRecord& record : std::span(counters.clients).first(std::min<size_t>(counters.seats, limits::kClients))) {
    if (is_first) record.is_suspect = record.running > 0 || (fault == Fault::kOfProcess && record.is_in_call);
    if (record.is_suspect) suspects.push_back(std::to_string(record.pid));
  }
  constexpr size_t kMostNamed = 8;
  if (suspects.empty()) return {};
  if (suspects.size() == 1) return text(" while only process {} had work running", suspects.front());
  if (suspects.size() > kMostNamed) return text(" while {} processes had work running", suspects.size());
  return text(" while processes {} had work running", join(suspects, ", "));
}

}  // namespace calrun
