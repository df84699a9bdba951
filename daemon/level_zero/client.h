#pragma once

#include "daemon/level_zero/driver_state.h"
#include "daemon/level_zero/lists.h"
#include "daemon/worker/api_session.h"
#include "protocol/base/range_map.h"

namespace calrun::worker::level_zero {

// A handle's kind is its type.
template <IsHandle Handle>
ObjectKey key_of(Handle handle) {
  static const auto kind = static_cast<uint32_t>(typeid(Handle).hash_code() >> 40);
  return {kind, number_of(handle)};
}

// What the poller is to make of a status of the driver's.
inline int32_t for_poller(ze_result_t status) { return status == ZE_RESULT_NOT_READY ? Poller::kPending : status; }

// The object table's state for an event pool, and for each of its events.
struct PoolFacts {
  // As the client knows it.
  ze_context_handle_t context;
  bool is_shared;
  std::shared_ptr<Exports> exports = {};
};

// A synchronous list of the worker's own, for moving shared memory.
struct Migrator {
  std::mutex mutex;
  std::shared_ptr<std::remove_pointer_t<ze_command_list_handle_t>> list;
};

// A kernel's state, once it has one: the arguments that point into movable memory, by their indices.
using MovableArguments = std::map<uint32_t, uint64_t>;

struct QueueFacts {
  QueueFacts(SharedDevice& its_device, uint32_t its_index, std::shared_ptr<ClientLink> link)
      : device(its_device), index(its_index), activity(std::move(link)) {}

  SharedDevice& device;
  // As the client knows it.
  uint32_t index;
  Activity activity;
};

// All that one client has in Level Zero.
class Client final : public ApiSession {
 public:
  Client(DriverState& its_driver_state, std::shared_ptr<ClientLink> its_link, Tenant& its_tenant);
  ~Client() override;

  int32_t execute(Request& request) override;
  std::string describe_driver() override;
  bool may_hold_commands() const override { return true; }

  bool is_want_of_memory(int32_t status) const override { return status == ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY; }
  bool awaits_client() const override { return closed_gates != 0; }
  // In waits.cpp.
  void watch_work(const std::shared_ptr<WorkWatch>& watch) override;
  // In movable_allocation.cpp.
  bool needs_device(uint16_t op) const override;
  Holdings holdings() override;
  void note_restored() override;

  // Throws the API's code for an invalid handle.
  template <IsHandle Handle>
  Object& get(Handle handle_untrusted) const {
    return objects.get(key_of(handle_untrusted));
  }
  template <class State, IsHandle Handle>
  State& state_of(Handle handle_untrusted) const {
    const Object& object = get(handle_untrusted);
    // A handle that a query has lent has none.
    require(object.state != nullptr);
    return object.as<State>();
  }
  template <IsHandle Handle>
  void borrow(Handle handle) {
    objects.borrow(key_of(handle));
  }
  // Makes a handle that the driver has just created the client's own, unless it is null.
  template <IsHandle Handle, class Destroy>
  Object* own(Handle handle, Destroy destroy, const std::shared_ptr<void>& state = {}) {
    return handle != nullptr ? &objects.own(
                                   key_of(handle), [handle, destroy] { return destroy(handle); }, state)
                             : nullptr;
  }
  const Context& context(ze_context_handle_t handle_untrusted) const { return state_of<Context>(handle_untrusted); }
  std::shared_ptr<List> list(ze_command_list_handle_t handle_untrusted) const {
    return std::static_pointer_cast<List>(get(handle_untrusted).state);
  }

  // Throws unless it is null or the client's.
  void check_address(const void* address_untrusted) {
    if (address_untrusted != nullptr) check_bytes(address_untrusted, 1);
  }
  void check_bytes(const void* start_untrusted, size_t size) {
    objects.check_range(number_of(start_untrusted), size);
    named.push_back(number_of(start_untrusted));
  }

  Range& add_range(Range::Kind kind, const void* start, size_t size, ze_context_handle_t real_context,
                   Object::Release release = {}, std::shared_ptr<void> hold = {});

  // For each queue and immediate list that is made.
  SharedDevice& use_device(ze_device_handle_t device);
  // For the answer to a poll. Intel's driver looks for a hang only inside a long wait, or when it is asked.
  ze_result_t unless_hung(ze_result_t status);

  // Before each command that is appended.
  void note_command(ze_command_list_handle_t handle_untrusted);
  // For the status. A regular list's count each time that it is executed.
  void note_work(ze_command_list_handle_t handle_untrusted, uint64_t launches, uint64_t bytes);
  template <class MakeFence>
  void schedule(SharedDevice& device, const MakeFence& make_fence) {
    tenant.scheduler.before_launch(
        device.contention, [&] { return closed_gates == 0 ? policy::Scheduler::Fence(make_fence()) : nullptr; });
  }
  SharedDevice& shared_device(ze_device_handle_t device);
  Tenant::Charge charge(ze_device_handle_t device, size_t size) {
    return ApiSession::charge(shared_device(device), size, ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY);
  }
  // Keeps the lease until all that the queue or immediate list has now is done.
  void hold_lease(OutputRouter::Lease lease, Wait wait, void* subject);

  DriverState& driver_state;
  View view;
  ClientSettings settings{};
  std::map<ze_context_handle_t, std::shared_ptr<SpareEvents>> spare_events;
  // How far the client's queue indices are rotated, in each group of engines.
  std::map<std::pair<ze_device_handle_t, uint32_t>, uint32_t> rotations;
  std::map<ze_device_handle_t, std::shared_ptr<Migrator>> migrators;
  // Host steps that have been submitted, and that the client has yet to carry out.
  size_t closed_gates = 0;
  // The addresses that the current command names, also through its kernels.
  std::vector<uint64_t> named;

 private:
  void unblock() override;
  // The reaper may just have finished.
  bool reclaim_memory(bool is_first) override { return reclaim_memory_of(driver_state.reaper) || is_first; }
  std::string describe_fault(int32_t /*status*/) override {
    return text("the device of worker {} has been lost", getpid());
  }
  template <IsHandle Handle>
  std::vector<Handle> all() const {
    std::vector<Handle> handles;
    for (const Object* object : objects.all(key_of(Handle()).kind))
      handles.push_back(reinterpret_cast<Handle>(object->key.value));
    return handles;
  }

  std::set<ze_device_handle_t> used_devices_;
  Clock::time_point next_look_for_hang_;
  bool is_hung_ = false;
};

}  // namespace calrun::worker::level_zero
