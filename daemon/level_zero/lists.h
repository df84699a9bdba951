#pragma once

#include <deque>
#include <memory>
#include <set>

#include "daemon/level_zero/driver.h"
#include "daemon/worker/activity.h"
#include "daemon/worker/tenant.h"

namespace calrun::worker::level_zero {

// Host-visible events for the worker's own use, in one real context.
class SpareEvents {
 public:
  explicit SpareEvents(ze_context_handle_t context) : context_(context) {}
  SpareEvents(const SpareEvents&) = delete;
  SpareEvents& operator=(const SpareEvents&) = delete;
  ~SpareEvents();

  ze_event_handle_t take();
  // No command may still be going to signal it.
  void give_back(ze_event_handle_t event);

 private:
  ze_context_handle_t context_;
  std::vector<ze_event_pool_handle_t> pools_;
  std::vector<ze_event_handle_t> all_;
  std::vector<ze_event_handle_t> spare_;
};

// A client's context: its share of the driver's one real context.
struct Context {
  ze_driver_handle_t of_driver;
  ze_context_handle_t real;
  std::shared_ptr<SpareEvents> spare_events;
};

// What the worker keeps about a command list.
//
// A host step lets the client act in the middle of a list, as on its own memory. The list signals `reached` and waits
// for `gate`; the worker sees the first, signals a token, and signals the second when the client says so. Each step has
// its own pair: in an in-order list, Intel's driver lets an event follow only the latest append that signals it.
class List {
 public:
  List(ze_command_list_handle_t its_handle, ze_context_handle_t its_context, std::shared_ptr<SpareEvents> events,
       std::shared_ptr<ClientLink> link)
      : handle(its_handle), context(its_context), activity(std::move(link)), events_(std::move(events)) {}
  List(const List&) = delete;
  List& operator=(const List&) = delete;
  ~List();

  void append_host_step(uint32_t count, ze_event_handle_t* waits);
  // Each success is for one step.
  ze_result_t take_reached();
  void open_gate();
  void open_all_gates() const;
  // For a regular list that has been reset.
  void forget_steps();
  size_t steps() const { return steps_.size(); }

  // For an immediate list. Returns what to give to has_passed.
  uint64_t mark();
  ze_result_t has_passed(uint64_t mark);
  // Intel's driver writes kernels' output only in the list's own wait, and only once the list is idle. False until
  // then.
  bool write_output() const;

  ze_command_list_handle_t const handle;
  // As the client knows them.
  ze_context_handle_t const context;
  Activity activity;
  // Of an immediate list.
  SharedDevice* device = nullptr;
  uint32_t index = 0;
  bool is_immediate = false;
  bool has_unmarked_commands = false;
  // In a regular list.
  // By their serial numbers.
  std::set<uint64_t> movable_ranges;
  size_t recorded = 0;
  uint64_t launches = 0;
  uint64_t bytes = 0;
  // One for each step that has been submitted and not reached.
  std::deque<CompletionToken> due;

 private:
  struct Step {
    ze_event_handle_t reached;
    ze_event_handle_t gate;
  };

  void drop_first_step();

  std::shared_ptr<SpareEvents> events_;
  std::deque<Step> steps_;
  // Indices into that. A regular list goes round, once in each execution.
  size_t to_reach_ = 0;
  size_t to_open_ = 0;
  std::deque<ze_event_handle_t> marks_;
  uint64_t passed_ = 0;
};

}  // namespace calrun::worker::level_zero
