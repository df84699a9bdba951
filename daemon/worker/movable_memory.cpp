#include "daemon/worker/movable_memory.h"

namespace calrun::worker {

Holdings holdings_among_ranges(const ObjectTable& objects, const std::function<bool(const Range&)>& stays) {
  Holdings found;
  for (Object* object : objects.all(ObjectKey::kRange)) {
    const auto& range = static_cast<const Range&>(*object);
    if (range.is_exported) {
      found.obstacle = "it has given out an IPC handle, so another process may have its memory open";
    } else if (range.kind == Range::kOpened || !range.children.empty()) {
      found.obstacle = "it has another process's memory open";
    } else if (range.kind == Range::kReserved) {
      found.staying.insert("memory that it maps itself");
    } else if (range.kind == Range::kPooled || range.kind == Range::kOfGraph) {
      found.staying.insert("memory pools");
    } else if (range.kind == Range::kAllocated && !range.is_movable) {
      found.staying.insert(range.size <= MovableMemory::kLargestPacked
                               ? "allocations of up to 1 MiB"
                               : "allocations that are not movable (CAL_MOVABLE_MEMORY)");
    } else if (range.is_movable && !stays(range)) {
      MovableMemory* memory = &range.as<MovableMemory>();
      found.movable.push_back(
          {object, &memory->device, range.size, range.size, std::bind_front(&MovableMemory::read, memory), false,
           std::bind_front(&MovableMemory::unmap, memory), std::bind_front(&MovableMemory::map, memory),
           std::bind_front(&MovableMemory::write, memory)});
    }
  }
  return found;
}

}  // namespace calrun::worker
