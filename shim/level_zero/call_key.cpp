#include "shim/level_zero/call_key.h"

#include "shim/level_zero/memory.h"

namespace calrun::shim::level_zero {

void CallKey::add_address(const void* address) {
  const std::optional<Allocation> allocation = Memory::get().find(address);
  // What counts of an allocation is the room that is left in it.
  add(allocation ? allocation->start + allocation->size - number_of(address) : number_of(address));
  if (allocation && allocation->migrating && target_ != nullptr) use(allocation->migrating);
}

void CallKey::use(const SharedUse& shared, bool is_of_kernel) {
  for (const auto& [index, memory] : shared.memories) use(memory);
  if (!shared.is_of_all && !(is_of_kernel && Memory::get().has_resident_shared)) return;
  if (!is_for_regular_list()) {
    MigratingMemory::all_to_device();
  } else {
    target_->shared.is_of_all = true;
  }
}

void CallKey::use(const std::shared_ptr<MigratingMemory>& memory) {
  if (!is_for_regular_list()) {
    memory->to_device();
  } else {
    target_->shared.memories.try_emplace(number_of(memory.get()), memory);
  }
}

}  // namespace calrun::shim::level_zero
