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
  if (reply_.status == ZE_RESULT_SUCCESS && key_.synchronous_list != nullptr)
    reply_.status = client_.await(Wait::kList, key_.synchronous_list);
}

}  // namespace calrun::shim::level_zero
