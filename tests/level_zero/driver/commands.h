#pragma once

// Events, commands, the lists that hold them and the threads that run them.

#include <deque>

#include "tests/level_zero/driver/memory.h"

namespace calrun::ze_test {

// The state of an event or a fence.
struct Signal {
  // It is in a file if other processes can see it, and then waits have to poll.
  std::shared_ptr<std::atomic<bool>> flag = std::make_shared<std::atomic<bool>>();
  bool is_shared = false;
  // An in-order list has yet to raise it.
  bool is_due = false;
  ze_kernel_timestamp_data_t times{};
  std::condition_variable changed;

  void raise(uint64_t start);
  ze_result_t wait(Context& context, uint64_t timeout);
  // The device's wait.
  void await();
};

struct EventPool : ObjectWith<ze_event_pool_handle_t> {
  std::shared_ptr<Context> context;
  ze_event_pool_flags_t flags = 0;
  uint32_t capacity = 0;
  bool opened = false;
  int events = 0;
  bool is_counter_based = false;
  int file = -1;
  std::shared_ptr<std::atomic<bool>> shared_flags;

  ~EventPool() override;
  // In a new file, if none is given.
  void share_flags(int given_file);
};

struct Event : ObjectWith<ze_event_handle_t> {
  std::shared_ptr<EventPool> pool;
  ze_event_desc_t desc{};
  std::shared_ptr<Signal> signal;
  // The in-order immediate list that signalled or reset it last, since the host did.
  uintptr_t last_user = 0;
};

ze_event_handle_t create_event(const std::shared_ptr<EventPool>& pool, const ze_event_desc_t& desc);

struct Command {
  // Runs under the lock, with its memory open. It may be empty.
  std::function<void()> work;
  std::vector<Use> uses{};
  // A kernel with indirect access to these kinds of memory.
  ze_kernel_indirect_access_flags_t indirect = 0;
  std::vector<std::shared_ptr<Signal>> waits{};
  std::shared_ptr<Signal> signal{};
  // A regular list's counter is pending again in each execution.
  bool signals_counter = false;
  bool hangs = false;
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
  // On a card, queues of one engine take turns, so one that waits holds up the others.
  struct Turns {
    std::deque<const Engine*> order;
    std::condition_variable changed;
  };
  Turns* turns_ = nullptr;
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
  bool is_in_order = false;
  Commands commands;

  // Fails unless the event belongs to this list's context.
  std::shared_ptr<Event> event(ze_event_handle_t event_handle) const;
  void append(Command command, const Dependencies& dependencies);
};

}  // namespace calrun::ze_test
