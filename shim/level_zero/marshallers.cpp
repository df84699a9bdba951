#include "shim/level_zero/marshallers.h"

#include "shim/level_zero/memory.h"

namespace calrun::shim::level_zero {

void Destroy::send() {
  const Object* object = client_.objects.find(handle_);
  const uint64_t serial = object != nullptr ? object->serial : 0;
  Call::send();
  if (reply_.status == ZE_RESULT_SUCCESS) client_.objects.remove(handle_, serial);
}

void CallKey::add_address(const void* address) {
  const std::optional<Allocation> allocation = Memory::get().find(address);
  // What counts of an allocation is the room that is left in it.
  add(allocation ? allocation->start + allocation->size - number_of(address) : number_of(address));
}

void Post::send() {
  reply_.status = client_.submit(command_, key_.get());
  if (reply_.status == ZE_RESULT_SUCCESS && key_.synchronous_list != nullptr)
    reply_.status = client_.await(Wait::kList, key_.synchronous_list);
}

void check_opening(ze_result_t status) {
  if (status == kNotSupported)
    refuse("an IPC handle that no client of this worker made, or that has been altered since,");
  check(status);
}

}  // namespace calrun::shim::level_zero
