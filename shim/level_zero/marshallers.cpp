#include "shim/level_zero/marshallers.h"

#include "shim/level_zero/memory.h"

namespace calrun::shim::level_zero {

void Destroy::send() {
  const Object* object = client_.objects.find(handle_);
  const uint64_t serial = object != nullptr ? object->serial : 0;
  Call::send();
  if (reply_.status == ZE_RESULT_SUCCESS) client_.objects.remove(handle_, serial);
}

void Post::send() {
  reply_.status = client_.submit(command_, key_.get());
  if (Object* event = changed_event_ != nullptr ? client_.objects.find(changed_event_) : nullptr) {
    if (key_.is_for_regular_list() || command_.op == Op::zeCommandListAppendEventReset) event->changes_unseen = true;
    // Only now: a wait that has read the new count is behind this command in the ring.
    ++event->changes;
  }
  if (reply_.status == ZE_RESULT_SUCCESS && key_.synchronous_list != nullptr)
    reply_.status = client_.await(Wait::kList, key_.synchronous_list);
}

}  // namespace calrun::shim::level_zero
