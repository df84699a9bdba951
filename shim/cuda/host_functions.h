#pragma once

#include <condition_variable>
#include <functional>
#include <map>
#include <optional>
#include <set>

#include "shim/cuda/client.h"

namespace calrun::shim::cuda {

// The client's side of its HostCallBoard. By default functions run on one thread, one at a time, as the driver's do.
class HostFunctions {
 public:
  struct Function {
    std::function<void(CUresult status)> call = {};
    // For a user object.
    std::function<void()> retire = {};
    // What the application gave, for a graph node's query.
    CUDA_HOST_NODE_PARAMS given = {};
    // It is in a stream and not in a graph.
    bool is_called_once = false;
    // If this fails, the function is called with the error, because the stream will never reach it.
    Completion earlier_work = {};
  };

  static HostFunctions& get();

  // Gives the function a gate, and has `send` tell the worker. If that throws, the gate is free again.
  void add(Function function, const std::function<void(uint32_t gate)>& send);
  void enqueue(CUstream stream, Function function);
  CUDA_HOST_NODE_PARAMS given_for(uint32_t gate);
  bool is_idle();

 private:
  using Entry = std::pair<uint32_t, std::shared_ptr<Function>>;

  void open();
  void remove(uint32_t gate);
  std::optional<Entry> oldest_with_news();
  void await_functions();
  void serve();
  void start_call(const Entry& entry);
  void call_those_that_failed(std::optional<CUresult> with);

  std::mutex mutex_;
  std::condition_variable has_functions_;
  Block memory_;
  HostCallBoard* board_ = nullptr;
  uint64_t added_ = 0;
  uint32_t next_gate_ = 0;
  // By age.
  std::map<uint64_t, Entry> functions_;
  std::map<uint32_t, uint64_t> age_of_gate_;
  // Gates whose function has been handed to a callback thread.
  std::set<uint32_t> running_;
};

// The application's function and its argument.
HostFunctions::Function host_function(CUhostFn function, void* data);

}  // namespace calrun::shim::cuda
