#pragma once

#include <cstdio>
#include <vector>

#include "generated/cuda/ops.h"
#include "protocol/cuda/messages.h"
#include "shim/core/address_space.h"
#include "shim/core/connection.h"
#include "shim/core/recent.h"
#include "shim/core/runtime_options.h"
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
  CUstreamCaptureMode capture_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
  bool has_own_stream = false;
  // The driver has described the failure of the call in progress.
  bool has_logged = false;
};

// A command being written.
class Command : public Writer {
 public:
  template <class... Fields>
  explicit Command(Op its_op, const Fields&... fields) : op(its_op) {
    calrun::put(*this, context, fields...);
  }

  const Op op;
  Thread& thread = Thread::get();
  CUcontext context = thread.current_handle();
};

// Counts what can change the driver's verdict on a call that it has accepted before. The counts go into its shape.
struct Epochs {
  std::atomic<uint32_t>& of(uint64_t handle) { return handles[Shape().add(handle).digest() % handles.size()]; }

  std::atomic<uint32_t> everything{0};
  std::atomic<uint32_t> memory{0};
  std::array<std::atomic<uint32_t>, 1024> handles{};
};

// This process's link to its CUDA worker. Any thread may use it.
class Client {
 public:
  // Throws CUDA_ERROR_NOT_INITIALIZED before cuInit has succeeded.
  static Client& get();
  // For the calls that need no cuInit. Throws Disconnected.
  static Client& connected();
  static Client* if_started();
  struct WorkersDriver {
    int version;
    std::string path;
  };
  // If there is none, the path is empty, or a call that requires one fails and says why.
  WorkersDriver ask_for_driver(bool is_required = true);

  Client() : connection(Connection::get(Api::kCuda)) {}
  // For cuInit. The first verdict stands.
  CUresult start();

  // A round trip.
  Reply exchange(const Command& command);
  // Throws the call's failure.
  template <class... Fields>
  Reply call(Op op, const Fields&... fields) {
    Reply reply = exchange(Command(op, fields...));
    check(static_cast<CUresult>(reply.status));
    return reply;
  }
  void post(const Command& command) { connection.post(Api::kCuda, static_cast<uint16_t>(command.op), command.bytes()); }
  // Posts the command if one of this shape has succeeded, and else waits for the driver's verdict.
  CUresult submit(const Command& command, Shape shape);

  template <class Handle>
  Completion watch(Wait wait, Handle handle) {
    Completion done(connection.completions());
    post(Command(Op::kAwait, wait, handle, done.ticket()));
    return done;
  }
  // Also reports the failure of a posted command.
  CUresult await(const Completion& done);
  CUresult await_stream(CUstream stream) { return await(watch(Wait::kStream, Thread::get().resolve(stream))); }
  CUresult deferred_error();

  // Refuses an address that could be either.
  bool is_workers(CUdeviceptr address) const;

  // For CUDA_LOG_FILE.
  void log_failure(const char* function, const char* error);

  Connection& connection;
  AddressSpace addresses;
  Epochs epochs;
  int device_count = 0;
  // The mask shows more than CAL_DEVICE or CAL_USE_GPU have left.
  bool has_hidden_devices = false;
  bool launches_block = false;
  // While there are any, verdicts depend on their state, so nothing is posted.
  std::atomic<size_t> captures{0};
  // Some memory's copies and fills must be complete when a synchronous call returns.
  std::atomic<bool> synchronises_memory{false};

 private:
  void open_log();
  void show_text();

  std::once_flag started_;
  CUresult verdict_ = CUDA_SUCCESS;
  std::atomic<bool> is_started_{false};
  FILE* log_ = nullptr;
  std::mutex text_mutex_;
};

}  // namespace calrun::shim::cuda
