#pragma once

#include <future>

#include "daemon/worker/api_session.h"
#include "protocol/ipc/control.h"
#include "protocol/ipc/ring.h"

namespace calrun::worker {

// What a session has besides its API's state. Another worker needs all of it to take over.
struct SessionParts {
  std::shared_ptr<Descriptor> supervisor;
  // Null if the worker could not afford to keep it.
  std::shared_ptr<Descriptor> memory;
  RingConsumer& ring;
  Segments& segments;
  // Whether a descriptor has come, and the command that takes it has not.
  std::function<bool()> has_loose_descriptor;
};

// By CopyFile, or a segment's number.
using CopyFiles = std::map<uint64_t, Descriptor>;

// Copies an idle client, and leaves the copy with the supervisor until the client's next command. If the worker dies
// meanwhile, the supervisor gives copy and client to another. For the session's thread only: another makes the copy.
class Survival {
 public:
  Survival(ApiSession& api, SessionParts parts, HostCopies& copies)
      : api_(api), parts_(std::move(parts)), copies_(copies) {}
  Survival(const Survival&) = delete;
  Survival& operator=(const Survival&) = delete;
  ~Survival() { cancel(); }

  // Of the host memory that the service may take.
  static constexpr double kShareOfHost = 0.125;

  bool is_offered() const { return api_.can_be_rebuilt() && api_.tenant.record.client_policy.copy_after != 0; }
  bool wants_copy() const { return !attempt_ && is_offered(); }
  // For a client whose work has ended. Returns how soon to call it again.
  Timeout start_copy();
  // Before the command leaves the ring, from which on the old position is of no use.
  void before_command() {
    if (attempt_) cancel();
  }
  bool is_copying() const { return thread_.valid() && thread_.wait_for(Timeout::zero()) != std::future_status::ready; }

  // Throws Error.
  void rebuild(CopyFiles files);

 private:
  struct Attempt;

  void cancel();
  std::string obstacle(const Holdings& holdings) const;

  ApiSession& api_;
  SessionParts parts_;
  HostCopies& copies_;
  std::shared_ptr<Attempt> attempt_;
  // It gives the time before which there is to be no other copy.
  std::future<Clock::time_point> thread_;
  Clock::time_point next_copy_;
};

}  // namespace calrun::worker
