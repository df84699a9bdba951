#pragma once

// Events, commands, the lists that hold them and the threads that run them.

#include <deque>

#include "tests/level_zero/driver/memory.h"

namespace calrun::ze_test {

// The state of an event or a fence.
struct Signal {
  bool set = false;
  ze_kernel_timestamp_data_t times{};
  std::condition_variable changed;

  void raise(uint64_t start);
  ze_result_t wait(const Context& context, uint64_t timeout);
};

// Shared by a pool and those opened from its IPC handle.
using PoolSignals = std::map<uint32_t, std::shared_ptr<Signal>>;

struct EventPool : ObjectWith<ze_event_pool_handle_t> {
  std::shared_ptr<Context> context;
  ze_event_pool_flags_t flags = 0;
  uint32_t capacity = 0;
  bool opened = false;
  int events = 0;
  std::shared_ptr<PoolSignals> signals;
};

struct Event : ObjectWith<ze_event_handle_t> {
  std::shared_ptr<EventPool> pool;
  ze_event_desc_t desc{};
  std::shared_ptr<Signal> signal;
};

struct Command {
  // Runs under the lock, with its memory open. It may be empty.
  std::function<void()> work;
  std::vector<Use> uses{};
  // A kernel with indirect access to these kinds of memory.
  ze_kernel_indirect_access_flags_t indirect = 0;
  std::vector<std::shared_ptr<Signal>> waits{};
  std::shared_ptr<Signal> signal{};
};
using Commands = std::vector<std::shared_ptr<const Command>>;

// The thread behind a queue or an immediate list.
class Engine {
 public:
  static std::shared_ptr<Engine> start(const std::shared_ptr<Context>& context, const Device& device,
                                       const ze_command_queue_desc_t& desc);

  // Waits for the commands if the engine is synchronous.
  void submit(Commands commands);
  ze_result_t wait(uint64_t timeout);
  // The thread ends when it has finished what was submitted.
  void stop();
  bool uses(const Allocation& allocation) const;
  const ze_command_queue_desc_t& desc() const { return desc_; }

 private:
  void serve();
  void run(const Command& command);

  std::shared_ptr<Context> context_;
  ze_command_queue_desc_t desc_{};
  std::deque<Commands> pending_;
  uint64_t finished_ = 0;
  bool stopping_ = false;
  std::condition_variable work_arrived_;
  std::condition_variable work_finished_;
};

struct Queue : ObjectWith<ze_command_queue_handle_t> {
  std::shared_ptr<Context> context;
  const Device* device = nullptr;
  std::shared_ptr<Engine> engine;
};

// The last three parameters of most appends.
struct Dependencies {
  ze_event_handle_t signal = nullptr;
  uint32_t wait_count = 0;
  ze_event_handle_t* waits = nullptr;
};

struct List : ObjectWith<ze_command_list_handle_t> {
  std::shared_ptr<Context> context;
  const Device* device = nullptr;
  uint32_t ordinal = 0;
  // Only an immediate list has one.
  std::shared_ptr<Engine> engine;
  bool closed = false;
  Commands commands;

  // Fails unless the event belongs to this list's context.
  std::shared_ptr<Event> event(ze_event_handle_t event_handle) const;
  void append(Command command, const Dependencies& dependencies);
};

}  // namespace calrun::ze_test
