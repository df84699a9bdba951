#pragma once

#include <set>
#include <unordered_map>

#include "daemon/opencl/flusher.h"
#include "daemon/opencl/held_commands.h"
#include "daemon/opencl/platforms.h"
#include "daemon/opencl/resources.h"
#include "daemon/opencl/user_events.h"
#include "daemon/opencl/watcher.h"
#include "daemon/worker/backend.h"
#include "daemon/worker/print_desk.h"
#include "protocol/range_map.h"

namespace calrun::worker::opencl {

class SvmSlab;

// All that one client has in OpenCL.
class Client : public ApiSession {
 public:
  Client(Platforms& platforms, std::shared_ptr<ClientLink> link, Tenant& tenant);
  ~Client() override;

  int32_t execute(uint16_t op, Request& request) override;
  std::string describe_driver() override;
  Timeout poll_period() const override;
  void poll() override;
  bool may_hold_commands() const override { return user_events_.wants_commands() || held_.any(); }

  Platforms& platforms() { return platforms_; }
  PrintDesk& print_desk() { return platforms_.print_desk; }
  Tenant& tenant() { return tenant_; }
  // The root device behind a device, or behind a context's first.
  SharedDevice& shared_device(cl_device_id device);
  SharedDevice& shared_device(cl_context context);
  // How many of its kernels wait for a turn at the desk. The address is the client's id there.
  const std::shared_ptr<std::atomic<size_t>>& gated_printers() const { return gated_printers_; }
  // Addresses that were offered to the client. It takes the last.
  std::vector<std::shared_ptr<SvmSlab>>& reserved_svm() { return reserved_svm_; }
  void add_svm(const std::shared_ptr<SvmSlab>& slab, std::span<std::byte> pages);
  // Throws CL_INVALID_VALUE unless these bytes are this client's SVM.
  void check_svm(const void* start_untrusted, size_t size = 0);
  // By the address of each allocation, which the shim carves from that.
  std::unordered_map<uint64_t, Tenant::Charge>& svm_charges() { return svm_charges_; }
  ClientLink& link() { return *link_; }
  const std::shared_ptr<ClientLink>& shared_link() { return link_; }
  Watcher& watcher() { return *watcher_; }
  UserEvents& user_events() { return user_events_; }
  Flusher& flusher() { return flusher_; }
  HeldCommands& held() { return held_; }
  // By their ids, the transfers that wait for the client to fill or empty a slot. Each takes a GateOpening's status.
  std::unordered_map<uint64_t, std::function<void(cl_int)>>& waiting_transfers() { return waiting_transfers_; }

  template <class Handle>
  Held<Handle>* find(Name name) const {
    auto* found = table_.find<Held<Handle>>(name);
    return found != nullptr || released_.empty() ? found : dynamic_cast<Held<Handle>*>(find_released(name));
  }
  // The shim has checked the application's handles, so an unknown name is a ProtocolError. But for an event, whose
  // making may have been posted and have failed.
  template <class Handle>
  Held<Handle>& get(Name name) const {
    Held<Handle>* held = find<Handle>(name);
    if (held == nullptr && !std::is_same_v<Handle, cl_event>)
      throw ProtocolError("it named an object that it does not have");
    require(held != nullptr, kInvalid<Handle>);
    return *held;
  }
  Name name_of(cl_device_id device) const;
  bool sees(cl_device_id device) const { return device_names_.contains(device); }

  template <class Handle>
  void bind(Name name, Owned<Handle> object) {
    table_.bind(name, std::make_unique<Held<Handle>>(std::move(object)));
  }
  void bind(Name name, Owned<cl_device_id> device);
  void bind(Name name, Owned<cl_command_queue> queue);
  void bind(Name name, Owned<cl_mem> memory);
  void bind(Name name, Command command);
  void release(Name name);
  // No held command uses this name any more.
  void end_use(Name name);
  // For a client whose driver objects may refer to memory that it has released.
  void stop_reusing_memory() { may_reuse_memory_ = false; }
  // Runs `attempt` again if it finds no memory and the cache had some.
  template <class Attempt>
  cl_int with_all_memory(const Attempt& attempt) {
    const cl_int status = attempt();
    const bool is_short = status <= CL_MEM_OBJECT_ALLOCATION_FAILURE && status >= CL_OUT_OF_HOST_MEMORY;
    return is_short && tenant_.site.cache.release_all() ? attempt() : status;
  }

  // Builds run on other threads, which may not touch the table. What they deliver is bound before the next command.
  struct Deliveries {
    void add(Name name, Owned<cl_program> program, bool replaces) {
      const std::lock_guard lock(mutex);
      programs.push_back({name, std::move(program), replaces});
      any = true;
    }

    struct Delivery {
      Name name;
      Owned<cl_program> program;
      bool replaces;
    };
    std::mutex mutex;
    std::vector<Delivery> programs;
    std::atomic<bool> any{false};
  };
  std::shared_ptr<Deliveries> deliveries() { return deliveries_; }

  // Has `enqueue` put a command into the queue, and throws its failure. The command has no event unless it is wanted.
  template <class Enqueue>
  Command submit(const std::shared_ptr<const Queue>& queue, bool wants_event, const Enqueue& enqueue) {
    const bool sheltered = user_events_.wants_commands();
    const bool is_sample = backlog.wants_sample();
    Command command;
    queue->has_unmarked_commands = true;
    cl_event* event = wants_event || sheltered || is_sample ? command.event.receiver() : nullptr;
    require_success(with_all_memory([&] { return enqueue(event); }));
    if (!command.event) return command;
    command.queue = queue;
    command.position.sequence = ++serial_;
    command.position.lane = queue->lane != 0 ? queue->lane : serial_;
    if (sheltered) user_events_.shelter(command);
    if (is_sample) follow(command);
    return command;
  }
  // Call the first before a kernel is submitted, and the second just before the driver gets it.
  void await_turn(const std::shared_ptr<const Queue>& queue);
  void note_launch(const Queue& queue) const { queue.activity->launch(serial_ + 1); }
  // A flushed command that completes after all that the queue holds.
  Command submit_marker(const std::shared_ptr<const Queue>& queue);

 private:
  struct SvmRange {
    uint64_t start;
    size_t size;
    std::weak_ptr<SvmSlab> slab;
  };

  Resource* find_released(Name name) const;
  void dispose_of(std::unique_ptr<Resource> resource);
  void bind_deliveries();
  void offer_to_cache(const Held<cl_mem>& memory);
  void follow(const Command& command);

  Platforms& platforms_;
  Tenant& tenant_;
  std::shared_ptr<std::atomic<size_t>> gated_printers_ = std::make_shared<std::atomic<size_t>>(0);
  std::shared_ptr<ClientLink> link_;
  std::shared_ptr<Watcher> watcher_;
  UserEvents user_events_;
  Flusher flusher_;
  HandleTable table_;
  HeldCommands held_;
  // By name, what the client has released and held commands still use. An event is null until its command is queued.
  std::unordered_map<uint64_t, std::unique_ptr<Resource>> released_;
  std::unordered_map<uint64_t, std::function<void(cl_int)>> waiting_transfers_;
  std::vector<std::shared_ptr<SvmSlab>> reserved_svm_;
  RangeMap<SvmRange> svm_;
  std::unordered_map<uint64_t, Tenant::Charge> svm_charges_;
  std::set<std::shared_ptr<const Queue>> queues_;
  std::vector<Owned<cl_event>> ends_of_released_queues_;
  bool may_reuse_memory_ = true;
  std::unordered_map<cl_device_id, Name> device_names_;
  std::shared_ptr<Deliveries> deliveries_ = std::make_shared<Deliveries>();
  // Numbers commands and lanes alike.
  uint64_t serial_ = 0;
};

}  // namespace calrun::worker::opencl
