#pragma once

#include "daemon/cuda/awaited_values.h"
#include "daemon/cuda/code_traits.h"
#include "daemon/cuda/context.h"
#include "daemon/cuda/driver_text.h"
#include "daemon/cuda/host_calls.h"
#include "daemon/worker/api_session.h"
#include "protocol/cuda/pool_charges.h"

namespace calrun::worker::cuda {

template <class Kind>
ObjectKey key_of(Raw<Kind> handle) {
  return {kKindOf<Kind>, number_of(handle)};
}
inline ObjectKey key_of_context(const Context& context) { return {kKindOf<CUcontext>, context.id}; }

// All that one client has in CUDA.
class Client final : public ApiSession {
 public:
  Client(DriverState& its_driver_state, std::shared_ptr<ClientLink> its_link, Tenant& its_tenant);
  ~Client() override;

  int32_t execute(Request& request) override;
  std::string describe_driver() override;
  // A bare driver also blocks when its queue is full, so programs cannot count on a later call.
  bool may_hold_commands() const override { return false; }

  bool is_want_of_memory(int32_t status) const override { return status == CUDA_ERROR_OUT_OF_MEMORY; }
  // In movable_allocation.cpp.
  bool needs_device(uint16_t op) const override;
  bool awaits_client() const override;
  void watch_work(const std::shared_ptr<WorkWatch>& watch) override;
  Holdings holdings() override;

  Device& device(CUdevice ordinal_untrusted) const;
  // CU_DEVICE_INVALID if the client does not see it.
  CUdevice ordinal_of(CUdevice real) const;

  void open_context(CUcontext handle, Device& device);
  // Makes the device's real context as new, if no other client has anything in it. It blocks.
  bool renew_context(Device& device) const;
  void rename_context(CUcontext handle, CUcontext new_handle);
  void close_context(CUcontext handle);
  // The calling thread's current context for null.
  Context& context(CUcontext handle_untrusted = nullptr) const;
  static bool has_current_context() { return current_ != nullptr; }
  // The client's context behind a real one: the current one if it fits. Null if there is none.
  Context* context_in(CUcontext real) const;
  template <class Visit>
  void for_each_context(const Visit& visit) const {
    for (const auto& context : contexts_) visit(*context);
  }

  const std::shared_ptr<Stream>& stream(CUstream handle_untrusted);
  // The stream, ready for one more command.
  Stream& enqueue_on(CUstream handle_untrusted) { return enqueue_on(stream(handle_untrusted)); }
  Stream& enqueue_on(const std::shared_ptr<Stream>& stream);
  // Calls `action` when all that the stream has now is done.
  void after(const std::shared_ptr<Stream>& stream, bool is_urgent, std::function<void(int32_t)> action);
  // Likewise for an event. Those of one lane complete in order.
  void watch(const void* lane, Event event, bool is_urgent, std::function<void(int32_t)> action);
  // Says whether that is so.
  std::function<bool()> fence(const std::shared_ptr<Stream>& stream);
  // The stream goes when its work is done. Until then the others stay ordered after it.
  void retire(const std::shared_ptr<Stream>& stream);

  // Gives the client the graph if the capture succeeds.
  CUresult end_capture(const Stream& origin, CUgraph* graph);

  Tenant::Charge charge(const Device& device, size_t size) {
    make_room(device.shared(), size, CUDA_ERROR_OUT_OF_MEMORY);
    return pool_charges.charge(device.shared(), size);
  }
  // The answer tells the client of its addresses.
  Range& add_range(std::shared_ptr<Range> range, ObjectKey parent = {});
  bool has_memory_of_graphs() const;
  const HostCalls& host_calls() const;

  const uint64_t id = next_id();
  DriverState& driver_state;

  std::vector<Device*> devices;
  bool keeps_driver_log = false;
  // False for a client that may need what only the driver's own allocations can do.
  bool prefers_movable_memory = true;
  AwaitedValues awaited_values;
  std::optional<HostCalls> board;
  // Of all kernels that the client has put into any graph.
  CodeTraits traits_of_graphs;
  PoolCharges pool_charges{PoolCalls(driver()), tenant, [this](CUdevice real) {
                             const CUdevice ordinal = ordinal_of(real);
                             return ordinal != CU_DEVICE_INVALID ? &device(ordinal).shared() : nullptr;
                           }};
  struct Pools {
    CUmemoryPool own = nullptr;
    CUmemoryPool chosen = nullptr;
  };
  std::map<const Device*, Pools> pools;

 private:
  void unblock() override;
  // The reaper may just have finished.
  bool reclaim_memory(bool is_first) override { return reclaim_memory_of(driver_state.reaper) || is_first; }
  std::string describe_fault(int32_t status) override;
  void abandon_capture(const Stream& origin);
  void watch_all_work(Context& context);
  bool has_watched_work(const Context& context) const;

  // Of the command that this thread is running.
  static inline thread_local Context* current_ = nullptr;
  static inline thread_local Trailer trailer_;
  Contexts contexts_;
  std::unordered_map<CUcontext, Context*> context_handles_;
  size_t closing_contexts_ = 0;
  Clock::time_point next_unblocking_;
};

}  // namespace calrun::worker::cuda
