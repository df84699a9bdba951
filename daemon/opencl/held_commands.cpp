#include "daemon/opencl/held_commands.h"

#include <algorithm>
#include "daemon/opencl/marshallers.h"
#include "protocol/base/text.h"

namespace calrun::worker::opencl {
namespace {

// A caller wants the driver's status for a new kind of command, but what is held may be waiting for that very caller.
constexpr std::chrono::milliseconds kPatienceOfCaller{100};

// Every word that could be a id counts as one, so that no command needs a list of its own. A false one costs nothing.
template <class Visit>
void for_each_id(Bytes bytes, const Visit& visit) {
  for (Reader words(bytes); words.rest().size() >= sizeof(ObjectId);) {
    if (const auto id = words.get<ObjectId>(); id && id.generation != 0) visit(id);
  }
}

}  // namespace

std::optional<HeldCommands::Place> HeldCommands::place_of_running() const {
  const auto op = static_cast<Op>(running_.op);
  Reader in(running_.bytes);
  Place place;
  if (op == Op::kWatchEvent) {
    in.get<EventWatch>();
    place.wait_list = {reinterpret_cast<const ObjectId*>(running_.bytes.data()), 1};
    return place;
  }
  if (op == Op::kFinish || op == Op::kFlush) {
    place.queue = in.get<ObjectId>();
  } else if (running_.op < kIsEnqueue.size() && kIsEnqueue[running_.op]) {
    const auto header = in.get<EnqueueHeader>();
    place = {header.queue, header.event, in.get_array<ObjectId>()};
  } else {
    return std::nullopt;
  }
  const auto* queue = client_.find<cl_command_queue>(place.queue);
  place.precedes_all = op == Op::clEnqueueBarrierWithWaitList || queue == nullptr || queue->queue->lane != 0;
  place.follows_all = place.precedes_all || !kIsEnqueue[running_.op] ||
                      (op == Op::clEnqueueMarkerWithWaitList && place.wait_list.empty());
  return place;
}

bool HeldCommands::hold_behind_others() {
  const std::optional<Place> place = place_of_running();
  if (!place) return false;
  std::vector<Command*> blockers;
  if (const auto found = queues_.find(place->queue.bits()); found != queues_.end()) {
    Queue& queue = found->second;
    if (queue.barrier != nullptr) blockers.push_back(queue.barrier);
    if (place->follows_all) std::ranges::copy(queue.since_barrier, std::back_inserter(blockers));
  }
  for (const ObjectId event : place->wait_list) {
    if (const auto found = by_event_.find(event.bits()); found != by_event_.end()) blockers.push_back(found->second);
  }
  // The client does its part before it learns that anything has ended.
  if (!kIsEnqueue[running_.op]) std::erase_if(blockers, std::mem_fn(&Command::awaits_client));
  if (blockers.empty()) return false;
  // A flush or a finish also starts what has passed the held commands.
  const auto* flushed = kIsEnqueue[running_.op] ? nullptr : client_.find<cl_command_queue>(place->queue);
  if (flushed != nullptr) client_.flusher().flush(flushed->queue);
  Command& command = add(running_.op, running_.bytes, *place);
  command.blockers = blockers.size();
  for (Command* blocker : blockers) {
    blocker->dependants.push_back(&command);
    if (blocker->awaits_client) await_client(blocker->number);
    command.is_overdue = command.is_overdue || blocker->is_overdue;
  }
  take_reply(command);
  if (command.is_overdue || !kIsEnqueue[running_.op]) answer_unchecked(command);
  return true;
}

HeldCommands::Command& HeldCommands::add(std::optional<uint16_t> op, Bytes bytes, const Place& place) {
  bytes_ += bytes.size();
  if (commands_.size() >= limits::kHeldCommands || bytes_ > limits::kMessageBytes)
    throw ProtocolError(text("it has over {} commands, or 2 GiB of them, behind a transfer", limits::kHeldCommands));
  Command& command = commands_[++added_];
  command.number = added_;
  command.op = op;
  command.bytes.assign(bytes.begin(), bytes.end());
  command.queue = place.queue;
  command.event = place.event;
  for_each_id(bytes, [&](ObjectId id) { ++uses_[id.bits()]; });
  if (place.event && !by_event_.emplace(place.event.bits(), &command).second)
    throw ProtocolError("a new object's id is taken");
  if (!place.queue) return command;
  Queue& queue = queues_[place.queue.bits()];
  if (place.follows_all) queue.since_barrier.clear();
  if (place.precedes_all) {
    queue.barrier = &command;
  } else {
    queue.since_barrier.insert(&command);
  }
  return command;
}

void HeldCommands::take_reply(Command& command) {
  segments_ = &running_.request->segments;
  if (!running_.request->reply.token) return;
  command.reply = std::exchange(running_.request->reply, {});
  unanswered_.try_emplace(command.number, Clock::now());
}

uint64_t HeldCommands::suspend(Reply reply, std::shared_ptr<void> to_keep) {
  Command& command = running_.held != nullptr ? *running_.held
                                              : add(running_.op, running_.bytes, place_of_running().value_or(Place()));
  command.kept = std::move(to_keep);
  running_.is_suspended = true;
  if (reply == Reply::kLater) take_reply(command);
  return command.number;
}

void HeldCommands::resume(uint64_t number, cl_int status) {
  const auto found = commands_.find(number);
  if (found == commands_.end()) return;
  found->second.is_doomed = status < 0;
  ready_.push_back(number);
}

bool HeldCommands::answer(uint64_t number, cl_int status) {
  if (unanswered_.erase(number) == 0) return false;
  std::exchange(commands_.at(number).reply, {}).send(status);
  return true;
}

void HeldCommands::note_progress(uint64_t number) {
  for (auto& [caller, since] : unanswered_) {
    if (commands_.at(caller).queue == commands_.at(number).queue) since = Clock::now();
  }
}

void HeldCommands::answer_unchecked(Command& command) {
  unanswered_.erase(command.number);
  std::exchange(command.reply, {}).send(kUnvalidated);
}

void HeldCommands::await_client(uint64_t number) {
  Command& command = commands_.at(number);
  command.awaits_client = true;
  if (!command.dependants.empty()) pressing_.insert(number);
  client_.link->hurry_host_copies(!pressing_.empty());
}

void HeldCommands::pass(uint64_t number, bool has_failed) {
  if (pressing_.erase(number) != 0) client_.link->hurry_host_copies(!pressing_.empty());
  const auto node = commands_.extract(number);
  Command& command = node.mapped();
  for (Command* dependant : command.dependants) {
    dependant->is_doomed = dependant->is_doomed || has_failed;
    if (--dependant->blockers == 0) ready_.push_back(dependant->number);
  }
  if (const auto found = queues_.find(command.queue.bits()); found != queues_.end()) {
    Queue& queue = found->second;
    queue.since_barrier.erase(&command);
    if (queue.barrier == &command) queue.barrier = nullptr;
    if (queue.barrier == nullptr && queue.since_barrier.empty()) queues_.erase(found);
  }
  by_event_.erase(command.event.bits());
  bytes_ -= command.bytes.size();
  for_each_id(command.bytes, [&](ObjectId id) {
    if (--uses_[id.bits()] != 0) return;
    uses_.erase(id.bits());
    client_.end_use(id);
  });
  if (!ready_.empty()) client_.link->request_poll();
}

void HeldCommands::add_host_step(ObjectId event) { add(std::nullopt, bytes_of(event), {{}, event, {}}); }

bool HeldCommands::end_host_step(ObjectId event, cl_int status) {
  const auto found = by_event_.find(event.bits());
  if (found == by_event_.end() || found->second->op) return false;
  if (status >= 0) client_.bind(event, opencl::Command());
  pass(found->second->number, status < 0);
  return true;
}

void HeldCommands::run(Command& command) {
  const uint16_t op = command.op.value_or(0);
  Writer out;
  Request request{op, command.bytes, out, *segments_, std::exchange(command.reply, {})};
  unanswered_.erase(command.number);
  running_ = {op, command.bytes, &request, &command};
  cl_int status = CL_SUCCESS;
  try {
    status = handle(client_, request);
  } catch (const Failure& failure) {
    status = failure.status;
  }
  // The call of a doomed command succeeds, and its event fails.
  if (request.is_posted() && status != CL_SUCCESS && !command.is_doomed) client_.link->defer_error(op, status);
  request.reply.send(command.is_doomed ? kUnvalidated : status);
  if (!std::exchange(running_, {}).is_suspended) pass(command.number, command.is_doomed);
}

void HeldCommands::poll() {
  for (; !ready_.empty(); ready_.pop_front()) run(commands_.at(ready_.front()));
  const Clock::time_point now = Clock::now();
  const auto is_late = [&](const auto& caller) { return now - caller.second >= kPatienceOfCaller; };
  if (std::ranges::none_of(unanswered_, is_late)) return;
  for (const auto& [number, command] : commands_) {
    if (command.is_being_copied && command.is_being_copied()) note_progress(number);
  }
  for (auto each = unanswered_.begin(); each != unanswered_.end();) {
    const uint64_t number = each->first;
    if (!is_late(*each++)) continue;
    commands_.at(number).is_overdue = true;
    answer_unchecked(commands_.at(number));
  }
}

void HeldCommands::clear() {
  running_ = {};
  ready_.clear();
  unanswered_.clear();
  queues_.clear();
  by_event_.clear();
  commands_.clear();
}

}  // namespace calrun::worker::opencl
