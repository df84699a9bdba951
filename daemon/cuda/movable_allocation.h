#pragma once

#include "daemon/cuda/client.h"
#include "daemon/cuda/memory.h"
#include "daemon/worker/movable_memory.h"

namespace calrun::worker::cuda {

class MovableAllocation final : public MovableMemory {
 public:
  // In the current context. Null if the driver cannot make one, and throws if it has no memory. The reaper ends it.
  static std::shared_ptr<MovableAllocation> make(Client& client, size_t size);

  MovableAllocation(const Context& context, size_t padded_size);
  ~MovableAllocation() override;

  void map() override;
  void unmap() noexcept override;
  void read(size_t offset, std::span<std::byte> target) const override;
  void write(size_t offset, Bytes source) const override;

  CUcontext context() const { return context_.get(); }

  // Peer access does not apply to it, so each device that may use it is named. Any thread may do that.
  void open_to(const Device& peer);
  void open_to_devices_of(const Client& client);

  // Never the same twice in this worker, which the driver's id is not sure to be from one mapping to the next.
  const uint64_t id = next_id();

 private:
  CUresult grant(CUdevice user) const;
  void begin_clearing();

  const RealContext context_;
  const CUdevice owner_;
  std::mutex mutex_;
  bool is_mapped_ = false;
  std::set<CUdevice> peers_;
  std::unique_ptr<OwnWork> clearing_;
};

// Null for any other kind of range.
inline MovableAllocation* movable_of(const Range* range) {
  return range != nullptr && range->is_movable ? &static_cast<MovableAllocation&>(range->as<MovableMemory>()) : nullptr;
}

}  // namespace calrun::worker::cuda
