#pragma once

#include "daemon/level_zero/client.h"
#include "daemon/worker/movable_memory.h"

namespace calrun::worker::level_zero {

class MovableAllocation final : public MovableMemory {
 public:
  // Null if the driver cannot make one, and throws if it has no memory. The reaper ends it.
  static std::shared_ptr<MovableMemory> make(Client& client, ze_context_handle_t real_context,
                                             ze_device_handle_t device, size_t size, size_t alignment);

  MovableAllocation(Client& client, ze_context_handle_t real_context, ze_device_handle_t its_device, size_t padded_size)
      : MovableMemory(client.shared_device(its_device), padded_size),
        state_(client.driver_state),
        context_(real_context),
        device_(its_device) {}
  ~MovableAllocation() override;

  void map() override;
  void unmap() noexcept override;
  void read(size_t offset, std::span<std::byte> target) const override {
    copy(target.data(), at(offset), target.size());
  }
  void write(size_t offset, Bytes source) const override { copy(at(offset), source.data(), source.size()); }

  // Where the client has made it resident.
  std::set<ze_device_handle_t> resident_on;

 private:
  void* at(size_t offset) const { return reinterpret_cast<void*>(start + offset); }
  void copy(void* target, const void* source, size_t bytes) const;

  DriverState& state_;
  ze_context_handle_t context_;
  ze_device_handle_t device_;
  ze_physical_mem_handle_t physical_ = nullptr;
};

// Null for any other kind of range.
inline MovableAllocation* movable_of(const Range* range) {
  return range != nullptr && range->is_movable && !range->is_exported
             ? &static_cast<MovableAllocation&>(range->as<MovableMemory>())
             : nullptr;
}

// Any thread may call it. It waits.
bool clear_memory(ze_context_handle_t context, ze_device_handle_t device, void* start, size_t size);

}  // namespace calrun::worker::level_zero
