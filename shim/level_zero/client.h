#pragma once

#include "generated/level_zero/ops.h"
#include "shim/core/connection.h"
#include "shim/core/runtime_options.h"
#include "shim/level_zero/objects.h"

namespace calrun::shim::level_zero {

// A command being written.
class Command : public Writer {
 public:
  template <class... Fields>
  explicit Command(Op its_op, const Fields&... fields) : op(its_op) {
    calrun::put(*this, fields...);
  }

  const Op op;
};

// This process's link to its Level Zero worker. Any thread may use it.
class Client {
 public:
  // Throws ZE_RESULT_ERROR_UNINITIALIZED before the first call of connected().
  static Client& get();
  // Throws Disconnected.
  static Client& connected();
  static bool has_connected();

  Client() : connection(Connection::get(Api::kLevelZero)) {}

  // A round trip.
  Reply exchange(const Command& command);
  // Throws the call's failure.
  template <class... Fields>
  Reply call(Op op, const Fields&... fields) {
    Reply reply = exchange(Command(op, fields...));
    check(static_cast<ze_result_t>(reply.status));
    return reply;
  }
  void post(const Command& command) {
    connection.post(Api::kLevelZero, static_cast<uint16_t>(command.op), command.bytes());
  }
  // Posts the command if one of this shape has succeeded, and else waits for the driver's verdict.
  ze_result_t submit(const Command& command, std::optional<Shape> shape);

  ze_result_t await(Wait wait, const void* subject, uint64_t nanoseconds = UINT64_MAX);
  // For a wait or query that has ended: shows kernel output, and reports a posted command that has failed.
  ze_result_t conclude(ze_result_t status, bool has_output);

  // For debug.checkForDeviceErrorAtRun: before and after work goes to a queue or an immediate list.
  void check_for_errors(Wait wait, const void* subject);

  // Has `submit_work` put kernels that may print into a queue or an immediate list.
  ze_result_t while_printing(Wait wait, const void* subject, const std::function<ze_result_t()>& submit_work);

  Connection& connection;
  Objects objects;
  // Spares most programs a look-up of the kernel at each launch.
  std::atomic<bool> has_made_printing_kernel{false};

 private:
  void explain_loss();

  std::atomic<bool> has_explained_loss_{false};
  std::mutex output_mutex_;
  std::atomic<bool> waits_for_turns_{true};
};

}  // namespace calrun::shim::level_zero
