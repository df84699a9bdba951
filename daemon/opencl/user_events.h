#pragma once

#include <deque>
#include <unordered_map>
#include <vector>

#include "daemon/opencl/resources.h"

namespace calrun::worker::opencl {

// One client's user events that are not set yet: its own, and the gates of its transfers. Commands wait behind them
// for ever if the client dies, so they are on a ledger.
class UserEvents {
 public:
  Owned<cl_event> create(cl_context context);
  cl_int set(cl_event event, cl_int status);
  // For an event that nothing waits for.
  void forget(cl_event event) { unset_.erase(event); }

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
  size_t count_finished() const;

  std::unordered_map<cl_event, Owned<cl_event>> unset_;
  std::unordered_map<uint64_t, std::deque<cl_event>> gates_;
  std::vector<Command> sheltered_;
  size_t next_pruning_ = 0;
  bool any_failed_ = false;
};

}  // namespace calrun::worker::opencl
