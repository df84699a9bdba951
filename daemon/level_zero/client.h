#pragma once

#include "daemon/level_zero/ledger.h"
#include "daemon/level_zero/lists.h"
#include "daemon/level_zero/machine.h"
#include "daemon/level_zero/watcher.h"
#include "daemon/worker/backend.h"
#include "protocol/range_map.h"

namespace calrun::worker::level_zero {

// Addresses that a client may name in a call. Any other could be a neighbour's, or the worker's own memory.
struct Range {
  enum Kind { kAllocated, kPinned, kOpened, kReserved, kGlobal };

  Kind kind;
  uint64_t start;
  size_t size;
  ze_context_handle_t real_context = nullptr;
  // Keeps a pinned segment mapped, or frees device memory.
  std::shared_ptr<void> hold = {};
  // How often the client has opened its IPC handle.
  size_t opened = 0;
  Tenant::Charge charge = {};
  // If it may go to the cache, and how often it has come from there.
  std::optional<MemoryCache::Class> reusable_as = {};
  ze_device_handle_t device = nullptr;
  uint64_t uses = 0;
};

// The ledger's state for an event pool, and for each of its events.
struct PoolFacts {
  // As the client knows it.
  ze_context_handle_t context;
  bool is_shared;
};

struct QueueFacts {
  QueueFacts(SharedDevice& its_device, uint32_t its_index, std::shared_ptr<ClientLink> link)
      : device(its_device), index(its_index), activity(std::move(link)) {}

  SharedDevice& device;
  // As the client knows it.
  uint32_t index;
  Activity activity;
};

// All that one client has in Level Zero.
class Client : public ApiSession {
 public:
  Client(Machine& its_machine, std::shared_ptr<ClientLink> its_link, Tenant& its_tenant)
      : machine(its_machine), link(std::move(its_link)), tenant(its_tenant) {}
  ~Client() override;

  int32_t execute(uint16_t op, Request& request) override;
  std::string describe_driver() override;
  Timeout poll_period() const override { return watcher.poll_period(); }
  void poll() override { watcher.poll(); }
  bool may_hold_commands() const override { return true; }

  const Context& context(ze_context_handle_t handle_untrusted) { return ledger.state_of<Context>(handle_untrusted); }
  std::shared_ptr<List> list(ze_command_list_handle_t handle_untrusted) {
    return std::static_pointer_cast<List>(ledger.get(handle_untrusted).state);
  }
  // Throws unless it is null or the client's.
  void check_address(const void* address_untrusted);
  // These throw unless all that a command would touch is the client's.
  void check_bytes(const void* start_untrusted, size_t size);
  void check_region(const void* base_untrusted, const ze_copy_region_t* region, size_t pitch, size_t slice_pitch);
  void check_pixels(const void* start_untrusted, ze_image_handle_t image, const ze_image_region_t* region,
                    size_t row_pitch = 0, size_t slice_pitch = 0);
  void check_timestamps(const void* start_untrusted, uint32_t count, const size_t* offsets);
  // Before each command that is appended.
  void note_command(ze_command_list_handle_t handle_untrusted);
  // For the status. A regular list's count each time that it is executed.
  void note_work(ze_command_list_handle_t handle_untrusted, uint64_t launches, uint64_t bytes);
  template <class MakeFence>
  void await_turn(SharedDevice& device, const MakeFence& make_fence) {
    tenant.scheduler.before_launch(
        device.contention, [&] { return closed_gates == 0 ? policy::Scheduler::Fence(make_fence()) : nullptr; });
  }
  SharedDevice& shared_device(ze_device_handle_t device);
  Tenant::Charge charge(ze_device_handle_t device, size_t size) {
    return tenant.charge(shared_device(device), size, ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY);
  }
  // The range of this kind that starts here.
  Range& range_at(const void* start_untrusted, Range::Kind kind);
  // Tells the client of a completion, and whether kernel output is waiting.
  void pay(Ticket ticket, ze_result_t status);
  void collect_output();

  Machine& machine;
  const std::shared_ptr<ClientLink> link;
  Tenant& tenant;
  View view;
  ClientSettings settings{};
  Ledger ledger;
  RangeMap<Range> ranges;
  // Of virtual memory.
  RangeMap<Range> mappings;
  Watcher watcher;
  std::map<ze_context_handle_t, std::shared_ptr<SpareEvents>> spare_events;
  // How far the client's queue indices are turned, in each group of engines.
  std::map<std::pair<ze_device_handle_t, uint32_t>, uint32_t> turns;
  size_t turns_to_print = 0;
  // Host steps that have been submitted, and that the client has yet to carry out.
  size_t closed_gates = 0;
  std::vector<std::byte> output;

 private:
  int32_t try_command(uint16_t op, Request& request);
  void finish_work();
  void free_memory();

  uint32_t commands_ = 0;
};

}  // namespace calrun::worker::level_zero
