#pragma once

// What an API implements to be served by a worker.

#include <functional>
#include <memory>
#include <optional>

#include "daemon/worker/backlog.h"
#include "daemon/worker/client_link.h"
#include "daemon/worker/segments.h"
#include "daemon/worker/tenant.h"
#include "protocol/waiting.h"
#include "protocol/wire.h"

namespace calrun::worker {

// One command, already copied out of shared memory.
struct Request {
  Reader in;
  Writer& out;
  Segments& segments;
  // No ticket if the command was posted.
  Reply reply;

  // Runs `work` on a thread of its own and answers when it returns, so the client's stream goes on meanwhile.
  // `work` must own all that it uses.
  void answer_later(std::function<int32_t(Writer& out)> work);
};

// One client's use of one API. It lives on the session's thread, and its destructor releases all that the client had.
class ApiSession {
 public:
  virtual ~ApiSession() = default;

  // Returns the API's status, or throws it as a Failure. A ProtocolError drops the client.
  virtual int32_t execute(uint16_t op, Request& request) = 0;
  // How soon to call poll() if the stream stays idle. It may be kForever.
  virtual Timeout poll_period() const = 0;
  virtual void poll() = 0;
  // Whether queued commands may be waiting for something that only a later command does.
  virtual bool may_hold_commands() const = 0;
  // Its name and version, and its devices'. Empty if there is none that works.
  virtual std::string describe_driver() { return ""; }

  Backlog backlog;
};

// The driver of the worker's API, shared by all sessions. It loads the driver when it is first opened.
class Backend {
 public:
  virtual ~Backend() = default;
  virtual Api api() const = 0;
  virtual std::unique_ptr<ApiSession> open(std::shared_ptr<ClientLink> link, Tenant& tenant) = 0;
  // Of one of the API's commands.
  virtual const char* name_of_command(uint16_t op) const = 0;
};

// For an API whose completions are learned by asking: the pause before the next poll, when nothing has changed since
// `last_change`. It is urgent if a client is waiting.
Timeout pause_before_poll(Clock::time_point last_change, bool is_urgent);

// For an API whose objects the worker names: why this command is refused, if it adds to `objects` past the limit.
std::optional<std::string> check_object_limit(size_t objects, std::string_view command);
// Throws ProtocolError if a client has more completions pending than it has words to learn of them.
void check_watch_limit(size_t watches);

// Runs `task` on a thread of its own, and logs what it throws.
void run_in_background(std::function<void()> task);

}  // namespace calrun::worker
