#pragma once

#include <deque>
#include <set>
#include <unordered_map>
#include <vector>

#include "daemon/opencl/resources.h"

namespace calrun::worker::opencl {

// One client's user events that are not set yet: its own, and the gates of its transfers. Commands wait behind them
// for ever if the client dies, so they are kept track of.
class UserEvents {
 public:
  Owned<cl_event> create(cl_context context);
  cl_int set(cl_event event, cl_int status);
  // For an event that nothing waits for.
  void forget(cl_event event);

  // Notes that a command of this queue waits for that one.
  void note_dependence(const Queue& queue, const Command& earlier) const;
  // Whether its commands may be waiting for one that is unset.
  bool may_block(const Queue& queue) const;

  // A transfer's gates open in the order of their making. An error fails all that remain.
  cl_event add_gate(uint64_t transfer, cl_context context);
  void open_gate(uint64_t transfer, cl_int status);

  // When a user event fails, PoCL 3.1 goes on using the events of dependent commands after it has dropped its own
  // references. So while any is unset, every command's event is kept here.
  bool wants_commands() const { return !unset_.empty(); }
  void shelter(const Command& command);
  bool any_failed() const { return any_failed_; }

  // Fails all that are unset: the commands behind them must not run on data that will never come.
  void abandon();
  // Waits until the driver is done with the sheltered commands.
  void await_sheltered();

 private:
  struct Unset {
    Owned<cl_event> event;
    uint64_t number;
  };

  uint64_t created_ = 0;
  std::unordered_map<cl_event, Unset> unset_;
  std::set<uint64_t> unset_numbers_;
  std::unordered_map<uint64_t, std::deque<cl_event>> gates_;
  std::vector<Command> sheltered_;
  size_t next_pruning_ = 0;
  bool any_failed_ = false;
};

}  // namespace calrun::worker::opencl
