#include "shim/level_zero/client.h"

#include "generated/level_zero/entries.h"
#include "protocol/base/log.h"
#include "shim/core/per_process.h"

namespace calrun::shim::level_zero {

ze_result_t Client::submit(const Command& command, std::optional<ValidationKey> key) {
  return static_cast<ze_result_t>(key ? post_if_validated(command, key->add(static_cast<uint64_t>(command.op)))
                                      : exchange(command).status);
}

ze_result_t Client::await(Wait wait, const void* subject, uint64_t nanoseconds) {
  ze_result_t status = ZE_RESULT_NOT_READY;
  // A posted command's failure ends every wait, but only one thread gets to report it.
  do {
    const Completion done(connection.completions());
    post(Op::kAwait, wait, subject, nanoseconds, done.token());
    status = conclude(static_cast<ze_result_t>(connection.await(done)));
  } while (status == ZE_RESULT_NOT_READY && nanoseconds == UINT64_MAX);
  return status;
}

ze_result_t Client::conclude(ze_result_t status) {
  const int32_t earlier = connection.take_deferred_error();
  return earlier != 0 ? static_cast<ze_result_t>(earlier) : status;
}

bool Client::is_integrated(ze_device_handle_t device) {
  const std::lock_guard lock(mutex_);
  if (!integrated_.contains(device)) {
    auto properties = tagged<ze_device_properties_t>(ZE_STRUCTURE_TYPE_DEVICE_PROPERTIES);
    check(forward::zeDeviceGetProperties(device, &properties));
    integrated_[device] = (properties.flags & ZE_DEVICE_PROPERTY_FLAG_INTEGRATED) != 0;
  }
  return integrated_[device];
}

void Client::check_for_errors(Wait wait, const void* subject) {
  // The work may be waiting for an event that this very thread has yet to signal.
  constexpr uint64_t kPatience = 5'000'000'000;
  if (!runtime_options().checks_at_launch) return;
  const ze_result_t status = await(wait, subject, kPatience);
  if (status != ZE_RESULT_NOT_READY) check(status);
}

}  // namespace calrun::shim::level_zero
