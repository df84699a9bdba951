#pragma once

#include <cstdio>
#include <vector>

#include <optional>
#include <unordered_map>
#include "generated/cuda/ops.h"
#include "protocol/cuda/messages.h"
#include "shim/core/address_space.h"
#include "shim/core/api_client.h"
#include "shim/core/connection.h"
#include "shim/core/recent.h"
#include "shim/core/runtime_options.h"
#include "shim/cuda/allocations.h"
#include "shim/cuda/entry.h"

namespace calrun::shim::cuda {

struct Context;

// What the API keeps for each thread.
struct Thread {
  static Thread& get();
  [[gnu::noinline, gnu::cold]] static Thread& make();

  // As the worker knows it, or null.
  CUcontext current_handle() const;
  // Spells out which default stream is meant.
  CUstream resolve(CUstream stream);

  uint64_t id = 0;
  std::vector<Context*> contexts;
  Recent<std::shared_ptr<const std::vector<Parameter>>> functions;
  Recent<bool> addresses_of_worker;
  Recent<std::optional<bool>> fixed_clusters;
  std::vector<std::byte> last_answer;
  CUstreamCaptureMode capture_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
  bool has_own_stream = false;
  // The driver has described the failure of the call in progress.
  bool has_logged = false;
};

// It starts with the calling thread's context.
class Command : public BasicCommand<Op> {
 public:
  template <class... Fields>
  explicit Command(Op its_op, const Fields&... fields) : BasicCommand(its_op) {
    calrun::put(*this, context, fields...);
  }

  Thread& thread = Thread::get();
  CUcontext context = thread.current_handle();
};

// Counts what can change the driver's status for a call that it has accepted before. The counts go into its key.
struct Epochs {
  std::atomic<uint32_t>& of(uint64_t handle) { return handles[ValidationKey().add(handle).digest() % handles.size()]; }

  std::atomic<uint32_t> everything{0};
  std::atomic<uint32_t> memory{0};
  // No count, but a digest of all that has been set for functions. So a loop that sets them comes back to its keys.
  std::atomic<uint64_t> attributes{0};
  // Calls that may record any event.
  std::atomic<uint32_t> records{0};
  std::array<std::atomic<uint32_t>, 1024> handles{};
};

class Client : public ApiClient<Client, Command> {
 public:
  // Throws CUDA_ERROR_NOT_INITIALIZED before cuInit has succeeded.
  static Client& get();

  static Client* if_started();
  struct WorkersDriver {
    int version;
    std::string path;
    // Kernels can follow pointers to pageable memory, and the worker has its own at the same addresses.
    bool has_exposed_memory;
  };
  // If there is none, the path is empty, or a call that requires one fails and says why.
  WorkersDriver ask_for_driver(bool is_required = true);

  Client() : ApiClient(kBuiltApi) {}
  // For cuInit. The first status stands.
  CUresult start();

  // A round trip.
  Reply exchange(const Command& command);
  // For a question about code: a round trip only if the answer may have changed. It stays until the thread's next one.
  Reply ask_once(const Command& command);
  // With all that every status depends on.
  ValidationKey completed(ValidationKey key, Op op, CUcontext context) const {
    return key.add(static_cast<uint64_t>(op) << 32 | epochs.everything, number_of(context));
  }
  // Whether submit() would post it.
  bool is_validated(const Command& command, ValidationKey key) {
    return connection.is_validated(completed(key, command.op, command.context));
  }
  // Posts the command if one of this key has succeeded, and else waits for the driver's status.
  CUresult submit(const Command& command, ValidationKey key);

  template <class Handle>
  Completion watch(Wait wait, Handle handle) {
    allocations.release_held();
    Completion done(connection.completions());
    post(Op::kAwait, wait, handle, done.token());
    return done;
  }
  // Also reports the failure of a posted command.
  CUresult await(const Completion& done);
  CUresult await_stream(CUstream stream) { return await(watch(Wait::kStream, Thread::get().resolve(stream))); }
  // For each call that tells the application that work has ended.
  CUresult deferred_error();

  // Refuses an address that could be either.
  bool is_workers(CUdeviceptr address) const;

  // For CUDA_LOG_FILE.
  void log_failure(const char* function, const char* error);

  AddressSpace addresses;
  Epochs epochs;
  Allocations allocations{connection};
  int device_count = 0;
  // The mask shows more than CAL_DEVICE or CAL_USE_GPU have left.
  bool has_hidden_devices = false;
  bool launches_block = false;
  bool reaches_pageable = false;
  // Kernels' arguments may hold addresses of this process's own memory.
  std::atomic<bool> inspects_arguments{false};
  // While there are any, statuses depend on their state, so nothing is posted.
  std::atomic<size_t> captures{0};
  // Some memory's copies and fills must be complete when a synchronous call returns.
  std::atomic<bool> synchronises_memory{false};

 private:
  void open_log();

  std::once_flag started_;
  CUresult start_status_ = CUDA_SUCCESS;
  std::atomic<bool> is_started_{false};
  FILE* log_ = nullptr;
  std::mutex answers_mutex_;
  std::unordered_map<uint64_t, std::vector<std::byte>> answers_;
};

}  // namespace calrun::shim::cuda
