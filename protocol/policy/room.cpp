#include "protocol/policy/room.h"

#include <vector>

#include "protocol/base/host_memory.h"

namespace calrun::policy {
namespace {

// In microseconds. A slice is this many times as long as moving its client's memory out and in.
constexpr int64_t kMovesInSlice = 14;
constexpr int64_t kShortestSlice = 250'000;
constexpr int64_t kShortestIdleness = 100'000;
constexpr int64_t kPlaceKept = 1'000'000;
// For a client that has not moved yet.
constexpr uint64_t kBytesMovedInMicrosecond = 1000;

uint64_t less(uint64_t amount, uint64_t taken) { return amount - std::min(amount, taken); }

int64_t move_time_of(const ClientRecord& client) {
  const int64_t measured = client.residence.move_time;
  return measured != 0 ? measured : static_cast<int64_t>(client.memory / kBytesMovedInMicrosecond);
}

int64_t end_of_slice(const ClientRecord& holder, Priority of_waiter) {
  const int steps = std::max(static_cast<int>(holder.priority()) - static_cast<int>(of_waiter), 0);
  return holder.residence.slice_start + (std::max(kShortestSlice, kMovesInSlice * move_time_of(holder)) << 2 * steps);
}

bool is_in_line(const ClientRecord& client, int64_t now) {
  return client.account != 0 && client.residence.waits_until > now;
}

}  // namespace

uint64_t room_on(Page& page, size_t device) {
  return less(page.devices.at(device).total_memory, page.memory_held_on(device));
}

PlaceInLine::PlaceInLine(Page& page, ClientRecord& client) : page_(page), client_(client) {
  // One that needs more in the middle of its slice goes first, or it would get one allocation for each slice.
  const bool has_slice = client.residence.state == Residence::kResident && client.memory != 0 &&
                         microseconds_now() < end_of_slice(client, Priority::kHigh);
  client.residence.place_in_line = has_slice ? -client.residence.slice_start : 0;
}

void PlaceInLine::leave() { client_.residence.waits_until = client_.residence.place_in_line = 0; }

bool PlaceInLine::is_first() const {
  const int64_t now = microseconds_now();
  const auto place_of = [](const ClientRecord& client) {
    return std::pair(client.residence.place_in_line.load(), &client);
  };
  return std::ranges::none_of(page_.used_slots(), [&](const ClientRecord& other) {
    return is_in_line(other, now) && (other.residence.wanted_devices & client_.residence.wanted_devices) != 0 &&
           place_of(other) < place_of(client_);
  });
}

Room PlaceInLine::ask(const RoomNeeded& needed) {
  Residence& own = client_.residence;
  uint64_t devices = 0;
  for (const auto& [device, bytes] : needed) devices |= uint64_t{1} << device;
  own.wanted_devices = devices;
  if (own.place_in_line == 0) own.place_in_line = microseconds_now();
  own.waits_until = microseconds_now() + kPlaceKept;
  if (!is_first()) return Room::kWillCome;
  Room worst = Room::kIsThere;
  for (const auto& [device, bytes] : needed) worst = std::max(worst, ask_on(device, bytes));
  return worst;
}

Room PlaceInLine::ask_on(size_t device, uint64_t bytes) {
  struct Holder {
    // From when it has to yield. The idle come first.
    std::pair<bool, int64_t> order;
    ClientRecord* client;
    uint64_t bytes;
  };
  const int64_t now = microseconds_now();
  std::vector<Holder> due;
  uint64_t in_reach = 0;
  for (ClientRecord& other : page_.used_slots()) {
    const Residence& theirs = other.residence;
    if (&other == &client_ || other.account == 0 || other.client_policy.oversubscribes == 0 ||
        theirs.state == Residence::kSuspended || theirs.refuses_until > now)
      continue;
    const uint64_t held = other.resident_on(device);
    in_reach += held;
    if (held == 0 || theirs.state == Residence::kReturning) continue;
    const int64_t idle_since = theirs.idle_since;
    const int64_t slice_end = end_of_slice(other, client_.priority());
    if (idle_since != 0 && now - idle_since >= std::max(kShortestIdleness, move_time_of(other))) {
      due.push_back({{false, idle_since}, &other, held});
    } else if (now >= slice_end || is_in_line(other, now) || theirs.is_asked_to_yield) {
      due.push_back({{true, slice_end}, &other, held});
    }
  }
  // After the holders, so that one which yields meanwhile is not missed in both.
  const uint64_t missing = less(page_.memory_held_on(device) + bytes, page_.devices.at(device).total_memory);
  if (missing == 0) return Room::kIsThere;
  if (in_reach < missing) return Room::kOutOfReach;

  // Those that have been asked come first, or a change of the order would have more of them move.
  for (Holder& holder : due) {
    if (holder.client->residence.is_asked_to_yield) holder.order = {false, 0};
  }
  std::ranges::sort(due, {}, &Holder::order);
  uint64_t freed = 0;
  const auto last = std::ranges::find_if(due, [&](const Holder& holder) { return (freed += holder.bytes) >= missing; });
  if (last == due.end()) return Room::kWillCome;
  bool is_news = false;
  for (auto holder = due.begin(); holder <= last; ++holder)
    is_news |= !holder->client->residence.is_asked_to_yield.exchange(true);
  if (is_news) page_.announce();
  return Room::kWillCome;
}

uint64_t room_on_host(Page& page, const ClientRecord& client, double share) {
  const MemoryOfHost host = MemoryOfHost::now();
  uint64_t taken = 0;
  for (const ClientRecord& other : page.used_slots())
    taken += other.account != 0 ? other.residence.host_memory.load() : 0;
  const uint64_t allowed =
      std::min(client.client_policy.host_memory.of(host.total), less(taken + host.available, host.total / 16));
  return less(static_cast<uint64_t>(static_cast<double>(allowed) * share), taken);
}

bool fits_on_host(Page& page, const ClientRecord& client, size_t device, uint64_t bytes) {
  uint64_t theirs = 0;
  uint64_t largest = 0;
  uint64_t on_host = 0;
  uint64_t capacity = page.devices.at(device).total_memory;
  for (const ClientRecord& other : page.used_slots()) {
    if (other.account == 0) continue;
    if (other.client_policy.oversubscribes == 0) {
      capacity = less(capacity, other.resident_on(device));
      continue;
    }
    const uint64_t held = other.memory_on[device] + (&other == &client ? bytes : 0);
    theirs += held;
    largest = std::max(largest, held);
    on_host += other.residence.host_memory;
  }
  // As two of them change places, both are on the host.
  return theirs <= capacity ||
         std::min(theirs, theirs - capacity + 2 * largest) <= on_host + room_on_host(page, client);
}

}  // namespace calrun::policy
