#pragma once

#include "daemon/cuda/awaited_values.h"
#include "daemon/cuda/client_text.h"
#include "daemon/cuda/host_calls.h"
#include "daemon/cuda/ranges.h"
#include "daemon/cuda/watcher.h"
#include "daemon/worker/backend.h"

namespace calrun::worker::cuda {

// All that one client has in CUDA.
class Client : public ApiSession {
 public:
  Client(Machine& its_machine, std::shared_ptr<ClientLink> its_link, Tenant& its_tenant);
  ~Client() override;

  int32_t execute(uint16_t op, Request& request) override;
  std::string describe_driver() override;
  Timeout poll_period() const override { return watcher.poll_period(); }
  void poll() override { watcher.poll(); }
  // A bare driver also blocks when its queue is full, so programs cannot count on a later call.
  bool may_hold_commands() const override { return false; }

  Device& device(CUdevice ordinal_untrusted) const;
  // CU_DEVICE_INVALID if the client does not see it.
  CUdevice ordinal_of(CUdevice real) const;

  void open_context(CUcontext handle, Device& device);
  void rename_context(CUcontext handle, CUcontext new_handle);
  void close_context(CUcontext handle);
  // The calling thread's current context for null.
  Context& context(CUcontext handle_untrusted = nullptr) const;
  bool has_current_context() const { return current_ != nullptr; }
  // The client's context behind a real one: the current one if it fits. Null if there is none.
  Context* context_in(CUcontext real) const;
  template <class Visit>
  void for_each_context(const Visit& visit) const {
    for (const auto& context : contexts_) visit(*context);
  }
  static Ledger::Key key_of(const Context& context) { return {kKindOf<CUcontext>, context.id}; }

  const std::shared_ptr<Stream>& stream(CUstream handle_untrusted);
  // The stream, ready for one more command.
  Stream& enqueue_on(CUstream handle_untrusted);
  // Calls `action` when all that the stream has now is done.
  void after(const std::shared_ptr<Stream>& stream, bool is_urgent, Watcher::Action action);
  // Says whether that is so.
  std::function<bool()> fence(const std::shared_ptr<Stream>& stream);
  // The stream goes when its work is done. Until then the others stay ordered after it.
  void retire(const std::shared_ptr<Stream>& stream);

  // Gives the client the graph if the capture succeeds.
  CUresult end_capture(const Stream& origin, CUgraph* graph);

  // Runs `allocate` again if it finds no memory, once the reaper has given back what it has. The reaper may be waiting
  // for a later command of this client's, so a long wait is left to the caller's thread.
  template <class Allocate>
  CUresult with_all_memory(const Allocate& allocate) {
    const CUresult status = allocate();
    if (status != CUDA_ERROR_OUT_OF_MEMORY) return status;
    tenant.site.cache.release_all();
    is_memory_on_its_way_ = !machine.reaper.drain(std::chrono::milliseconds(5));
    return allocate();
  }

  Tenant::Charge charge(const Device& device, size_t size) {
    return tenant.charge(device.shared(), size, CUDA_ERROR_OUT_OF_MEMORY);
  }

  // Call it with every status that the client is told.
  void note(int32_t status);
  const HostCalls& host_calls() const;

  const uint64_t id = next_id();
  Machine& machine;
  const std::shared_ptr<ClientLink> link;
  Tenant& tenant;
  std::vector<Device*> devices;
  ClientText text;
  Ledger ledger;
  Ranges ranges;
  Watcher watcher;
  AwaitedValues awaited_values;
  std::optional<HostCalls> board;
  // Of all kernels that the client has put into any graph.
  CodeTraits traits_of_graphs;
  bool waits_for_turns_to_print = true;
  struct Pools {
    CUmemoryPool own = nullptr;
    CUmemoryPool chosen = nullptr;
  };
  std::map<const Device*, Pools> pools;
  // Of virtual memory, by start. The memory lasts as long as it is mapped.
  struct Mapping {
    size_t size;
    Tenant::Charge charge;
  };
  std::map<CUdeviceptr, Mapping> mappings;

 private:
  void abandon_capture(const Stream& origin);
  void finish_work(Context& context, bool has_gone = false);
  bool free_memory_of_graphs();

  Contexts contexts_;
  std::unordered_map<CUcontext, Context*> context_names_;
  CUcontext current_handle_ = nullptr;
  Context* current_ = nullptr;
  uint32_t commands_ = 0;
  bool knows_of_fault_ = false;
  bool is_memory_on_its_way_ = false;
};

}  // namespace calrun::worker::cuda
