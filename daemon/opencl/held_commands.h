#pragma once

#include <deque>
#include <map>
#include <optional>
#include <set>
#include <unordered_map>

#include <functional>
#include "daemon/opencl/driver.h"
#include "daemon/worker/api_session.h"
#include "protocol/opencl/messages.h"

namespace calrun::worker::opencl {

class Client;

// One client's commands that the driver does not have yet. A command that waits for something of calrun's (staged data,
// a step on the host, a lease on the output) must not block a queue of the driver's, which may be every client's. So it
// waits here, and so does each command that must come after it. A held command is its bytes, and runs when its time
// comes. For the session's thread only.
class HeldCommands {
 public:
  explicit HeldCommands(Client& client) : client_(client) {}

  bool any() const { return !commands_.empty(); }
  // Call it before each command runs. If it returns true, the command is held, and is answered from here.
  bool hold_if_due(Request& request) {
    running_ = {request.op, request.arguments, &request, nullptr};
    return any() && hold_behind_others();
  }

  // For the handler of a command that cannot go to the driver yet. The number is for the calls below.
  enum class Reply { kNow, kLater };
  uint64_t suspend(Reply reply, std::shared_ptr<void> to_keep = nullptr);
  // Its handler runs again, and is doomed if `status` is an error.
  void resume(uint64_t number, cl_int status);
  // False if no caller is waiting for that.
  bool answer(uint64_t number, cl_int status);
  // A held transfer that has moved on, or that its client is copying, does not wait for the callers of its queue.
  void note_progress(uint64_t number);
  void note_copies(uint64_t number, std::function<bool()> is_being_copied) {
    commands_.at(number).is_being_copied = std::move(is_being_copied);
  }
  // The driver has all of it, and the client has yet to do its part. It holds back only commands that go into a queue.
  void await_client(uint64_t number);
  // The driver has all of it. Or it has failed, and then those behind it are doomed.
  void pass(uint64_t number, bool has_failed);

  // Of the command that is running: what suspend() was to keep, and whether it must fail as one before it has.
  std::shared_ptr<void> kept() const { return running_.held != nullptr ? running_.held->kept : nullptr; }
  bool is_doomed() const { return running_.held != nullptr && running_.held->is_doomed; }

  void add_host_step(ObjectId event);
  // False if that is no host step.
  bool end_host_step(ObjectId event, cl_int status);

  bool will_make(ObjectId event) const { return by_event_.contains(event.bits()); }
  // Whether an object that the client releases must stay for now.
  bool uses(ObjectId id) const { return any() && uses_.contains(id.bits()); }

  bool has_callers_waiting() const { return !unanswered_.empty(); }
  // Runs what is ready, and answers the callers that have waited too long.
  void poll();
  void clear();

 private:
  struct Place {
    ObjectId queue;
    ObjectId event;
    std::span<const ObjectId> wait_list;
    bool follows_all = false;
    bool precedes_all = false;
  };
  struct Command {
    uint64_t number = 0;
    // None for a host step.
    std::optional<uint16_t> op;
    std::vector<std::byte> bytes;
    ObjectId queue;
    ObjectId event;
    worker::Reply reply;
    size_t blockers = 0;
    std::vector<Command*> dependants;
    bool is_doomed = false;
    // It has outlasted a caller's patience, so callers behind it do not wait.
    bool is_overdue = false;
    bool awaits_client = false;
    std::shared_ptr<void> kept;
    std::function<bool()> is_being_copied;
  };
  struct Queue {
    // All later commands come after this one. In an in-order queue that is the newest.
    Command* barrier = nullptr;
    std::set<Command*> since_barrier;
  };
  struct Running {
    uint16_t op = 0;
    Bytes bytes;
    Request* request = nullptr;
    Command* held = nullptr;
    bool is_suspended = false;
  };

  std::optional<Place> place_of_running() const;
  bool hold_behind_others();
  Command& add(std::optional<uint16_t> op, Bytes bytes, const Place& place);
  void take_reply(Command& command);
  void answer_unchecked(Command& command);
  void run(Command& command);

  Client& client_;
  Running running_;
  Segments* segments_ = nullptr;
  uint64_t added_ = 0;
  size_t bytes_ = 0;
  // Commands that await the client, and hold back others.
  std::set<uint64_t> pressing_;
  std::map<uint64_t, Command> commands_;
  std::deque<uint64_t> ready_;
  // These three are by a id's bits.
  std::unordered_map<uint64_t, Queue> queues_;
  std::unordered_map<uint64_t, Command*> by_event_;
  std::unordered_map<uint64_t, size_t> uses_;
  std::map<uint64_t, Clock::time_point> unanswered_;
};

}  // namespace calrun::worker::opencl
