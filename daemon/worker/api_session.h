#pragma once

#include <functional>
#include <memory>
#include <string>

#include "daemon/worker/backlog.h"
#include "daemon/worker/blocking_calls.h"
#include "daemon/worker/holdings.h"
#include "daemon/worker/object_table.h"
#include "daemon/worker/poller.h"
#include "daemon/worker/reaper.h"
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
  virtual bool is_want_of_memory(int32_t status) const = 0;
  // Gives the driver what the cache holds, and the reaper if there is one. False if there was nothing.
  virtual bool reclaim_memory(bool /*is_first*/) { return tenant.worker.cache.release_all(); }
  // For between commands.
  virtual void poll();
  void abandon();

  // The rest of the virtual functions are for suspension and survival.
  // False for a command that can run while the client's memory is on the host.
  virtual bool needs_device(uint16_t /*op*/) const { return true; }
  // Whether queued work is known to wait for a later command.
  virtual bool awaits_client() const { return false; }
  // Keeps `watch` until all the work that the client has now has ended.
  virtual void watch_work(const std::shared_ptr<WorkWatch>& /*watch*/) {}
  // Good until the next command.
  virtual Holdings holdings() { return {}; }
  // After the last of them has been restored.
  virtual void note_restored() {}
  bool can_be_rebuilt() const { return api_.descriptor.outlives_worker; }
  // Why this client is an exception to that, if it is.
  virtual std::string obstacle_to_rebuilding() { return {}; }
  // Once every holding has a copy. The result runs on another thread, and throws if the client cannot be rebuilt.
  using Description = std::function<void(Writer& out, const std::atomic<bool>& is_cancelled)>;
  virtual Description describe(const Segments& /*segments*/) { return {}; }
  // From what that has written. Throws.
  virtual void rebuild(Reader& /*description*/, Segments& /*segments*/, HostCopies& /*copies*/) {}

  // Call it with every status that the client is told.
  void note(int32_t status) {
    if (status != 0) note_failure(status);
  }
  CompletionToken take_token(Reader& in) const { return {link, in.get<Token>()}; }

  // Returns once `is_met`. Other commands go on meanwhile, unless this one was posted: see BlockingCalls.
  void wait_until(const std::function<bool()>& is_met);
  // Tells the client of the drivers that do not load, once the loader has tried them.
  void report_missing_drivers() const;
  // For kernels that may print. It gives null only once the client has gone.
  OutputRouter::Lease lease_output();

  // Runs `attempt` again if it finds no memory, and some can be had back.
  template <class Attempt>
  auto with_all_memory(const Attempt& attempt) {
    auto status = attempt();
    // Neighbours may take what comes back.
    constexpr int kMostReclaims = 8;
    for (int reclaims = 0; status != 0 && is_want_of_memory(status); status = attempt()) {
      const bool may_have_more = reclaims++ < kMostReclaims && reclaim_memory(reclaims == 1);
      if (!may_have_more && !tenant.suspension->make_more_room(has_stable_handles())) break;
    }
    return status;
  }
  // Under a limit, waits for what the client has freed and the device still holds. Call it before anything has changed.
  void await_room(SharedDevice& device, uint64_t bytes);
  // Likewise, and an oversubscriber has others yield.
  void make_room(SharedDevice& device, uint64_t bytes, int32_t out_of_memory) {
    await_room(device, bytes);
    tenant.suspension->make_room(device, bytes, out_of_memory);
  }
  Tenant::Charge charge(SharedDevice& device, uint64_t bytes, int32_t out_of_memory) {
    make_room(device, bytes, out_of_memory);
    return tenant.charge(device, bytes, out_of_memory);
  }
  // For memory that the client has freed: the charge, to be held until the device has the memory back.
  Tenant::Charge until_returned(Tenant::Charge charge);
  // Likewise, once the reaper has been given the memory.
  void end_charge_after(Reaper& reaper, Tenant::Charge charge) {
    if (charge) reaper.add([held = until_returned(std::move(charge))] {});
  }
  // For a range that is being freed, and that no command uses. False if the cache does not want it.
  bool offer_to_cache(const Range& range) const;

  const std::shared_ptr<ClientLink> link;
  Tenant& tenant;
  // Shared, because a driver's callback can come after the session has ended.
  const std::shared_ptr<Poller> poller = std::make_shared<Poller>(link);
  BlockingCalls blocking_calls{link, *poller};
  ObjectTable objects;
  Backlog backlog;
  // For an API that does not know which memory a command writes to.
  bool may_have_written = false;

 protected:
  // Lets go of whatever in the driver waits for the client, which has gone. It is called again and again.
  virtual void unblock() = 0;

  bool reclaim_memory_of(Reaper& reaper);
  // Whether the driver's handles that a command has decoded stay good if the client is suspended meanwhile.
  virtual bool has_stable_handles() const { return true; }
  // Sees to it that freed memory comes back. False if that may take a later command of the client's.
  virtual bool hasten_returns() { return true; }
  // The start of a sentence about a fatal status. It is called once.
  virtual std::string describe_fault(int32_t /*status*/) { return {}; }

 private:
  void note_failure(int32_t status);

  const BuiltApi& api_;
  bool knows_of_fault_ = false;
  bool is_abandoned_ = false;
  // Each charge that waits for its memory to come back has a copy.
  const std::shared_ptr<char> returns_ = std::make_shared<char>();
};

}  // namespace calrun::worker
