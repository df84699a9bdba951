#pragma once

#include <set>
#include <unordered_map>

#include <unordered_set>
#include "daemon/opencl/driver_state.h"
#include "daemon/opencl/flusher.h"
#include "daemon/opencl/held_commands.h"
#include "daemon/opencl/resources.h"
#include "daemon/opencl/user_events.h"
#include "daemon/opencl/watcher.h"
#include "daemon/worker/api_session.h"
#include "daemon/worker/output_router.h"
#include "protocol/base/range_map.h"

namespace calrun::worker::opencl {

class SvmSlab;

// An id says nothing of its object's type. The other kind is an allocation that the shim has carved from shared virtual
// memory, by its address.
inline ObjectKey key_of(ObjectId id) { return {0, id.bits()}; }
inline constexpr uint32_t kSvmAllocation = 1;

// All that one client has in OpenCL.
class Client final : public ApiSession {
 public:
  Client(DriverState& its_driver_state, std::shared_ptr<ClientLink> its_link, Tenant& its_tenant);
  ~Client() override;

  int32_t execute(Request& request) override;
  std::string describe_driver() override;
  Timeout poll_period() override;
  void poll() override;
  bool may_hold_commands() const override { return user_events_.wants_commands() || held_.any(); }

  // In holdings.cpp.
  bool needs_device(uint16_t op) const override;
  bool awaits_client() const override { return may_hold_commands(); }
  void watch_work(const std::shared_ptr<WorkWatch>& watch) override;
  Holdings holdings() override;
  void note_restored() override;
  // In rebuilding.cpp.
  std::string obstacle_to_rebuilding() override;
  Description describe(const Segments& segments) override;
  void rebuild(Reader& description, Segments& segments, HostCopies& copies) override;

  bool is_want_of_memory(int32_t status) const override {
    return status <= CL_MEM_OBJECT_ALLOCATION_FAILURE && status >= CL_OUT_OF_HOST_MEMORY;
  }

  // Carries out a command of the past again. `contents` are for the memory object that it makes.
  cl_int replay(uint16_t op, Bytes arguments, const HostCopy* contents = nullptr);
  // While it does.
  const std::optional<std::span<std::byte>>& replayed_contents() const { return replayed_contents_; }
  // Whether what the client has read may still lie in staging.
  bool may_have_undelivered_reads = false;

  // The root device behind a device, or behind a context's first.
  SharedDevice& shared_device(cl_device_id device);
  SharedDevice& shared_device(cl_context context);
  // Addresses that were offered to the client. It takes the last.
  std::vector<std::shared_ptr<SvmSlab>>& reserved_svm() { return reserved_svm_; }
  void add_svm(const std::shared_ptr<SvmSlab>& slab, std::span<std::byte> pages);
  // Throws CL_INVALID_VALUE unless these bytes are this client's SVM or USM.
  const Range& check_svm(const void* start_untrusted, size_t size = 0);
  // For the worker's own commands, which must not wait behind the client's.
  Owned<cl_command_queue> side_queue(cl_context context, cl_device_id device);
  Watcher& watcher() { return watcher_; }
  UserEvents& user_events() { return user_events_; }
  Flusher& flusher() { return flusher_; }
  HeldCommands& held() { return held_; }
  // By their ids, the transfers that wait for the client to fill or empty a slot. Each takes a GateOpening's status.
  std::unordered_map<uint64_t, std::function<void(cl_int)>>& waiting_transfers() { return waiting_transfers_; }

  template <class Handle>
  Held<Handle>* find(ObjectId id) const {
    Object* found = objects.find(key_of(id));
    return found != nullptr && typeid(*found) == typeid(Held<Handle>) ? static_cast<Held<Handle>*>(found) : nullptr;
  }
  // The shim has checked the application's handles, so an unknown id is a ProtocolError. But for an event, whose
  // making may have been posted and have failed.
  template <class Handle>
  Held<Handle>& get(ObjectId id) const {
    Held<Handle>* held = find<Handle>(id);
    if (held == nullptr && !std::is_same_v<Handle, cl_event>) reject(id);
    require(held != nullptr, kInvalid<Handle>);
    if constexpr (std::is_same_v<Handle, cl_mem>) note_change(id, *held);
    return *held;
  }
  // Memory that a command does not write, or that a kernel gets. Other commands count as changing what they get().
  cl_mem memory_to_read(ObjectId id) const {
    const Held<cl_mem>* held = find<cl_mem>(id);
    return (held != nullptr ? *held : get<cl_mem>(id)).handle();
  }
  cl_mem memory_for_kernel(ObjectId id) const {
    const Held<cl_mem>* held = find<cl_mem>(id);
    if (held != nullptr && !held->is_read_only) note_change(id, *held);
    return (held != nullptr ? *held : get<cl_mem>(id)).handle();
  }
  ObjectId id_of(cl_device_id device) const;
  bool sees(cl_device_id device) const { return device_ids_.contains(device); }

  template <class Handle>
  void bind(ObjectId id, Owned<Handle> object) {
    add(id, std::make_shared<Held<Handle>>(std::move(object)));
  }
  void bind(ObjectId id, Owned<cl_device_id> device);
  void bind(ObjectId id, Owned<cl_command_queue> queue);
  void bind(ObjectId id, Owned<cl_mem> memory);
  void bind(ObjectId id, Command command);
  void bind(ObjectId id, std::shared_ptr<Held<cl_kernel>> kernel) { add(id, std::move(kernel)); }
  // Runs `make`, which binds the id. If it was posted and fails, every use of the id fails likewise.
  template <class Make>
  cl_int create(ObjectId id, const Request& request, const Make& make) {
    try {
      require_success(make());
      return CL_SUCCESS;
    } catch (const Failure& failure) {
      if (request.is_posted() && !request.is_replayed) add(id, std::make_shared<Unmade>(failure.status));
      throw;
    }
  }
  void release(ObjectId id);
  // No held command uses this id any more.
  void end_use(ObjectId id);
  // For a client whose driver objects may refer to memory that it has released.
  void stop_reusing_memory() { may_reuse_memory_ = false; }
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
  void schedule(const std::shared_ptr<const Queue>& queue);
  void note_launch(const Queue& queue) const { queue.activity->launch(serial_ + 1); }
  // A flushed command that completes after all that the queue holds.
  Command submit_marker(const std::shared_ptr<const Queue>& queue);

  DriverState& driver_state;

 private:
  void unblock() override;
  bool has_stable_handles() const override { return false; }
  void note_change(ObjectId id, const Held<cl_mem>& memory) const {
    last_changed_ = id;
    for (const Held<cl_mem>* each = &memory; each != nullptr;
         each = each->whole ? find<cl_mem>(each->whole) : nullptr) {
      if (each->copy) each->copy->is_current = false;
    }
  }
  // In rebuilding.cpp.
  int32_t handle_and_note(Request& request);
  bool hasten_returns() override;
  void add(ObjectId id, std::shared_ptr<Object> object, ObjectTable::Lifetime lifetime = ObjectTable::kLasting);
  [[noreturn]] void reject(ObjectId id) const;
  void dispose_of(ObjectId id);
  bool offer_to_cache(const Held<cl_mem>& memory);
  void let_go_of(Held<cl_mem>& memory);
  void follow(const Command& command);

  Watcher watcher_{poller};
  UserEvents user_events_;
  Flusher flusher_;

  HeldCommands held_;
  // The ids that the client has released and held commands still use.
  std::unordered_set<uint64_t> released_;
  std::unordered_map<uint64_t, std::function<void(cl_int)>> waiting_transfers_;
  std::vector<std::shared_ptr<SvmSlab>> reserved_svm_;

  std::map<std::pair<cl_context, cl_device_id>, Owned<cl_command_queue>> side_queues_;
  std::set<std::shared_ptr<const Queue>> queues_;
  std::vector<Owned<cl_event>> ends_of_released_queues_;
  bool may_reuse_memory_ = true;
  // So a view's parent, when the view is made.
  mutable ObjectId last_changed_;
  // The session's, from its first command on.
  Segments* segments_ = nullptr;
  std::optional<std::span<std::byte>> replayed_contents_;

  std::unordered_map<cl_device_id, ObjectId> device_ids_;

  // Numbers commands and lanes alike.
  uint64_t serial_ = 0;
};

}  // namespace calrun::worker::opencl
