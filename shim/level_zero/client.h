#pragma once

#include "generated/level_zero/ops.h"
#include "shim/core/api_client.h"
#include "shim/core/connection.h"
#include "shim/core/runtime_options.h"
#include "shim/level_zero/objects.h"

namespace calrun::shim::level_zero {

using Command = BasicCommand<Op>;

class Client : public ApiClient<Client, Command> {
 public:
  // Throws ZE_RESULT_ERROR_UNINITIALIZED before the first call of connected().
  static Client& get() {
    Client* client = if_connected();
    require(client != nullptr, ZE_RESULT_ERROR_UNINITIALIZED);
    return *client;
  }

  Client() : ApiClient(kBuiltApi) {}

  // Posts the command if one of this key has succeeded, and else waits for the driver's status.
  ze_result_t submit(const Command& command, std::optional<ValidationKey> key);

  ze_result_t await(Wait wait, const void* subject, uint64_t nanoseconds = UINT64_MAX);
  // For a wait or query that has ended: reports a posted command that has failed.
  ze_result_t conclude(ze_result_t status);

  // For debug.checkForDeviceErrorAtRun: before and after work goes to a queue or an immediate list.
  void check_for_errors(Wait wait, const void* subject);

  bool is_integrated(ze_device_handle_t device);

  Objects objects;

 private:
  std::mutex mutex_;
  std::map<ze_device_handle_t, bool> integrated_;
};

}  // namespace calrun::shim::level_zero
