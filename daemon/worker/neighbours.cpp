#include "daemon/worker/neighbours.h"
#include "protocol/policy/suspension.h"

namespace calrun::worker {

Neighbours::~Neighbours() {
  is_ending_ = true;
  page_.announce();
  listener_.join();
}

std::shared_ptr<Neighbours::Member> Neighbours::join(std::shared_ptr<ClientLink> link, ClientRecord& record) {
  const std::lock_guard lock(mutex_);
  const auto place = members_.insert(members_.end(), new Member{std::move(link), record});
  return {*place, [this, place](Member* member) {
            const std::unique_ptr<Member> leaving(member);
            const std::lock_guard while_leaving(mutex_);
            members_.erase(place);
          }};
}

std::vector<std::shared_ptr<WorkWatch>> Neighbours::take_audits(Member& member) {
  const std::lock_guard lock(mutex_);
  return std::exchange(member.audits, {});
}

void Neighbours::audit(std::function<void()> passed) {
  const std::shared_ptr<WorkWatch> watch(new WorkWatch, [passed = std::move(passed)](WorkWatch* ended) {
    if (!std::unique_ptr<WorkWatch>(ended)->has_failed) passed();
  });
  const std::lock_guard lock(mutex_);
  for (Member* member : members_) {
    if (member->record.running == 0) continue;
    member->audits.push_back(watch);
    member->has_news = true;
    member->link->request_poll();
  }
}

void Neighbours::lose_supervisor() {
  const std::lock_guard lock(mutex_);
  for (const Member* member : members_) {
    if (member->record.residence.is_held.exchange(false)) ++member->record.residence.orders;
  }
  page_.announce();
}

void Neighbours::listen() {
  for (uint32_t heard = page_.announcements; !is_ending_; heard = page_.announcements) {
    std::unique_lock lock(mutex_);
    for (Member* member : members_) {
      const ClientRecord& record = member->record;
      member->link->layout().has_memory_limit = record.memory_limit() != 0;
      if (!policy::Suspension::has_orders(record)) continue;
      member->has_news = true;
      member->link->request_poll();
    }
    lock.unlock();
    futex_wait(page_.announcements, heard, kForever);
  }
}

}  // namespace calrun::worker
