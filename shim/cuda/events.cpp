// Events. They are made several at a time, and one that has been seen complete is not asked about again.

#include "shim/cuda/events.h"

#include <map>

#include "generated/cuda/entries.h"
#include "shim/cuda/marshallers.h"

namespace calrun::shim::cuda {
namespace {

// This process's own events, which no other can record.
struct KnownEvents {
  using Kind = std::pair<CUcontext, unsigned>;
  struct Event {
    Kind kind;
    // Never the same twice, for any event.
    uint64_t record = 0;
    // What state_of() gave when it was last seen complete.
    std::optional<uint64_t> seen = {};
  };
  struct Spares {
    std::vector<CUevent> events;
    uint8_t next_count = 1;
    uint32_t epoch = 0;
  };

  std::mutex mutex;
  std::unordered_map<CUevent, Event> live;
  std::map<Kind, Spares> spares;
  uint64_t records = 0;
};

// Calls `use` under the lock, if the event is known.
template <class Use>
auto with_event(CUevent handle, const Use& use) -> std::optional<decltype(use(std::declval<KnownEvents::Event&>()))> {
  auto& known = per_process<KnownEvents>();
  const std::lock_guard lock(known.mutex);
  const auto found = known.live.find(handle);
  return found != known.live.end() ? std::optional(use(found->second)) : std::nullopt;
}

uint64_t state_of(const KnownEvents::Event& event) {
  const Epochs& epochs = Client::get().epochs;
  return ValidationKey().add(event.record, uint64_t{epochs.records} << 32 | epochs.everything).digest();
}

CUresult note_if_complete(CUevent handle, const std::function<CUresult()>& ask) {
  const std::optional<uint64_t> state = with_event(handle, state_of);
  const CUresult status = ask();
  if (status == CUDA_SUCCESS) with_event(handle, [&](auto& event) { return (event.seen = state).has_value(); });
  return status;
}

// Only afterwards: a wait that has read the new state is behind the record in the ring.
CUresult note_record(CUevent handle, CUresult status) {
  with_event(handle, [](auto& event) { return event.record = ++per_process<KnownEvents>().records; });
  return status;
}

std::optional<ValidationKey> key_of_event(CUevent handle, ValidationKey key) {
  return with_event(handle, [&](const auto& event) { return key.add(number_of(event.kind.first), event.kind.second); });
}

}  // namespace

void forget_events_of(CUcontext context) {
  auto& known = per_process<KnownEvents>();
  const std::lock_guard lock(known.mutex);
  std::erase_if(known.live, [&](const auto& each) { return each.second.kind.first == context; });
  std::erase_if(known.spares, [&](const auto& each) { return each.first.first == context; });
}

CUresult manual::cuEventCreate(CUevent* made, unsigned flags) {
  constexpr int kMostAtOnce = 64;
  Client& client = Client::get();
  if (made == nullptr || (flags & CU_EVENT_INTERPROCESS) != 0 || !client.connection.settings().async_calls)
    return forward::cuEventCreate(made, flags);
  auto& known = per_process<KnownEvents>();
  const KnownEvents::Kind kind(Thread::get().current_handle(), flags);
  const std::lock_guard lock(known.mutex);
  KnownEvents::Spares& spares = known.spares[kind];
  // After a fault, the driver is to say so.
  if (const uint32_t epoch = client.epochs.everything; spares.events.empty() || spares.epoch != epoch) {
    const uint8_t count = spares.events.empty() ? spares.next_count : 1;
    Reply reply = client.call(Op::kCreateEvents, flags, count);
    std::ranges::copy(reply.payload.get_array<CUevent>(), std::back_inserter(spares.events));
    spares.next_count = std::min(count + spares.next_count, kMostAtOnce);
    spares.epoch = epoch;
  }
  *made = spares.events.back();
  spares.events.pop_back();
  known.live.insert_or_assign(*made, KnownEvents::Event{kind, ++known.records});
  return CUDA_SUCCESS;
}

CUresult manual::cuEventDestroy_v2(CUevent event) {
  Client& client = Client::get();
  auto& known = per_process<KnownEvents>();
  std::unique_lock lock(known.mutex);
  const bool is_known = known.live.erase(event) != 0;
  lock.unlock();
  if (!is_known) return destroy(event);
  return client.submit(Command(Op::kDestroy, kKindOf<CUevent>, event), ValidationKey());
}

CUresult manual::cuEventRecord(CUevent event, CUstream stream) {
  return note_record(event, forward::cuEventRecord(event, stream));
}

CUresult manual::cuEventRecordWithFlags(CUevent event, CUstream stream, unsigned flags) {
  return note_record(event, forward::cuEventRecordWithFlags(event, stream, flags));
}

CUresult manual::cuEventQuery(CUevent event) {
  Client& client = Client::get();
  const bool is_seen =
      with_event(event, [](const auto& known) { return known.seen == state_of(known); }).value_or(false);
  if (is_seen && client.captures == 0) return client.deferred_error();
  return note_if_complete(event, [&] { return forward::cuEventQuery(event); });
}

CUresult manual::cuEventSynchronize(CUevent event) {
  Client& client = Client::get();
  return note_if_complete(event, [&] { return client.await(client.watch(Wait::kEvent, event)); });
}

std::optional<ValidationKey> key::cuEventRecord(CUevent event, CUstream stream) {
  return key_of_event(event, key_of_stream(stream));
}

std::optional<ValidationKey> key::cuEventRecordWithFlags(CUevent event, CUstream stream, unsigned flags) {
  return key_of_event(event, key_of_stream(stream).add(flags));
}

std::optional<ValidationKey> key::cuStreamWaitEvent(CUevent event, CUstream stream, unsigned flags) {
  return key_of_event(event, key_of_stream(stream).add(flags));
}

}  // namespace calrun::shim::cuda
