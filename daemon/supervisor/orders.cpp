#include "daemon/supervisor/orders.h"

#include "protocol/base/text.h"

namespace calrun::supervisor {
namespace {

// Null for a client that is waiting for a worker.
std::vector<policy::ClientRecord*> records_of(pid_t client, policy::Page& page, const Peers& peers) {
  std::vector<policy::ClientRecord*> records;
  for (const Peer& peer : peers) {
    if (!peer.is_client() || peer.pid != client || client == 0) continue;
    records.push_back(peer.worker != nullptr ? &page.clients.at(peer.slot_index) : peer.slot.get());
  }
  if (records.empty()) throw Error(text("process {} is no client of it; calrun --status lists them", client));
  return records;
}

}  // namespace

void give_order(const Order& order, policy::Page& page, const Peers& peers) {
  auto records = records_of(order.client, page, peers);
  if (std::ranges::count(records, nullptr) != 0)
    throw Error(text("process {} is waiting for a worker; try again", order.client));
  for (const Peer& peer : peers) {
    if (!peer.hello || !peer.is_direct() || peer.pid != order.client ||
        descriptor_of(peer.hello->key.api).has_checkpoints)
      continue;
    if (order.holds)
      throw Error(
          text("process {} is not suspended: it uses {} on the direct route, where only the driver could move its "
               "memory; --route shared can",
               order.client, descriptor_of(peer.hello->key.api).title));
    std::erase(records, peer.slot.get());
  }
  for (policy::ClientRecord* record : records) {
    record->residence.is_held = order.holds;
    ++record->residence.orders;
  }
  page.announce();
}

std::optional<std::string> outcome_of(const Order& order, policy::Page& page, const Peers& peers) {
  std::vector<std::string> remarks;
  bool is_pending = false;
  for (const policy::ClientRecord* record : records_of(order.client, page, peers)) {
    if (record == nullptr || record->residence.obeyed != record->residence.orders) {
      is_pending = true;
      continue;
    }
    const std::string answer = printable(policy::text_in(record->residence.answer));
    if (order.holds && !record->residence.is_held) {
      give_order({order.client, false}, page, peers);
      throw Error(
          text("process {} is not suspended: {}", order.client, answer.empty() ? "it was resumed meanwhile" : answer));
    }
    if (!answer.empty()) remarks.push_back(answer);
  }
  return is_pending ? std::nullopt : std::optional(join(remarks, "; "));
}

}  // namespace calrun::supervisor
