#pragma once

#include <functional>
#include <memory>
#include <string>

#include "daemon/worker/backlog.h"
#include "daemon/worker/blocking_calls.h"
#include "daemon/worker/object_table.h"
#include "daemon/worker/poller.h"
#include "daemon/worker/request.h"
#include "daemon/worker/tenant.h"
#include "protocol/config/api.h"

namespace calrun::worker {

// One client's use of one API, with the pieces that every API has. When the client has gone, abandon() is called, and
// then the API's destructor lets its work finish and clears the object table.
class ApiSession {
 public:
  ApiSession(const BuiltApi& api, ObjectTable::Errors errors, std::shared_ptr<ClientLink> its_link, Tenant& its_tenant)
      : link(std::move(its_link)), tenant(its_tenant), objects(errors), api_(api) {}
  virtual ~ApiSession() = default;

  // Returns the API's status, or throws it as a Failure. A ProtocolError drops the client.
  virtual int32_t execute(Request& request) = 0;
  // The driver's name and version, and its devices'. Empty if there is none that works.
  virtual std::string describe_driver() = 0;
  // Whether queued commands may be waiting for something that only a later command does.
  virtual bool may_hold_commands() const = 0;
  // How soon to call poll() if the ring stays idle. It may be kForever.
  virtual Timeout poll_period() { return poller->period(); }
  // For between commands.
  virtual void poll();
  void abandon();

  // Call it with every status that the client is told.
  void note(int32_t status) {
    if (status != 0) note_failure(status);
  }
  CompletionToken take_token(Reader& in) const { return {link, in.get<Token>()}; }

  // Returns once `is_met`. Other commands go on meanwhile, unless this one was posted: see BlockingCalls.
  void wait_until(const std::function<bool()>& is_met);
  // For kernels that may print. Two clients' kernels may be waiting for each other, so after a while it gives null.
  OutputRouter::Lease lease_output();

  // Runs `attempt` again if it finds no memory, and some can be had back.
  template <class Attempt>
  auto with_all_memory(const Attempt& attempt) {
    const auto status = attempt();
    return status != 0 && reclaim_memory_after(status) ? attempt() : status;
  }
  // For a range that is being freed, and that no command uses.
  void offer_to_cache(const Range& range) const;

  const std::shared_ptr<ClientLink> link;
  Tenant& tenant;
  // Shared, because a driver's callback can come after the session has ended.
  const std::shared_ptr<Poller> poller = std::make_shared<Poller>(link);
  BlockingCalls blocking_calls{link, *poller};
  ObjectTable objects;
  Backlog backlog;

 protected:
  // Lets go of whatever in the driver waits for the client, which has gone. It is called again and again.
  virtual void unblock() = 0;
  // False unless the status is for want of memory, and there may be more now.
  virtual bool reclaim_memory_after(int32_t status) = 0;
  // The start of a sentence about a fatal status. It is called once.
  virtual std::string describe_fault(int32_t /*status*/) { return {}; }

 private:
  void note_failure(int32_t status);

  const BuiltApi& api_;
  bool knows_of_fault_ = false;
  bool waits_for_leases_ = true;
};

}  // namespace calrun::worker
