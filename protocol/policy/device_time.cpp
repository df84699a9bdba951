#include "protocol/policy/device_time.h"

namespace calrun::policy {
namespace {

// A workload that has used less than its share may make up for this much of that, as for a pause that overran.
constexpr int64_t kMostCredit = 50'000;

}  // namespace

void end_device_time(Page& page, ClientRecord& client) {
  DeviceTime& own = client.device_time;
  if (own.busy_since.load(std::memory_order_relaxed) == 0) return;
  int64_t since = own.busy_since.exchange(0);
  if (since == 0) return;
  const int64_t now = microseconds_now();
  own.ended += now - since;
  const double limit = client.compute_limit();
  if (limit == 0) return;

  // Time in which several of the workload's clients have work counts once.
  int64_t counted = 0;
  int64_t paused = 0;
  for (const ClientRecord& other : page.used_slots()) {
    if (other.account != client.account) continue;
    if (const int64_t its_start = other.device_time.busy_since) since = std::min(since, its_start);
    counted = std::max(counted, other.device_time.counted_until.load());
    paused = std::max(paused, other.device_time.paused_until.load());
  }
  since = std::min(std::max(since, counted), now);
  own.counted_until = now;
  own.paused_until =
      std::max(paused, since - kMostCredit) + static_cast<int64_t>(static_cast<double>(now - since) / limit);
}

Timeout pause_owed_by(Page& page, const ClientRecord& client) {
  int64_t paused = 0;
  for (const ClientRecord& other : page.used_slots()) {
    if (other.account == client.account) paused = std::max(paused, other.device_time.paused_until.load());
  }
  return Timeout(client.compute_limit() != 0 ? std::max<int64_t>(paused - microseconds_now(), 0) : 0);
}

}  // namespace calrun::policy
