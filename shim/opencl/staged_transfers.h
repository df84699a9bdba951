#pragma once

// Moves application memory to and from staging in step with the device's queue. See TransferPlan for the protocol.

#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "protocol/opencl/transfer_plan.h"
#include "shim/core/adoption.h"
#include "shim/core/connection.h"
#include "shim/core/host_region.h"
#include "shim/core/staging.h"
#include "shim/opencl/entry.h"

namespace calrun::shim::opencl {

class Transfers;

// One transfer. It keeps itself alive until the worker has signalled all its tokens.
class Transfer : public std::enable_shared_from_this<Transfer> {
 public:
  Transfer(Transfers& owner, const HostRegion& host) : owner_(owner), host_(host) {}

  // Writes the plan and its tokens. The command must then be sent.
  void encode(Writer& writer);
  // Whether the driver may get several commands for it.
  bool has_parts() const { return chunks_.size() > 1 || plan_.is_confirmed != 0; }
  // Once this is done and the connection has been drained, the whole transfer is.
  const Completion& last_chunk() const { return chunks_.back(); }

 private:
  friend class Transfers;

  void on_ready(int32_t status);
  void on_chunk_done(size_t chunk, int32_t status);

  void open_gate(int32_t status);
  bool is_staged_download() const { return (copy_ || storage_ != nullptr) && plan_.direction == Direction::kToHost; }

  Transfers& owner_;
  HostRegion host_;
  TransferPlan plan_;
  // Empty if either side is itself shared.
  std::optional<StagedCopy> copy_;
  // In place of that: see Options. The driver then copies it onto itself, which costs nothing.
  std::byte* storage_ = nullptr;
  Completion ready_;
  std::vector<Completion> chunks_;
  std::vector<Adoption::Use> uses_;
  bool is_awaited_ = false;
  bool failed_ = false;
};

class Transfers {
 public:
  // No transfer of up to this size is divided.
  static constexpr size_t kLargestWhole = size_t{2} << 20;

  struct Chunking {
    size_t bytes;
    size_t slots;
  };
  // Large enough that a wake-up for each chunk does not show beside a copy engine's speed.
  static constexpr Chunking kForCopyEngine{kLargestWhole, 4};
  // Small enough that the window stays in the cache, which the other core's copy also passes through.
  static constexpr Chunking kForCpu{size_t{512} << 10, 3};

  struct Options {
    // If the device can carry it out in pieces.
    std::optional<Chunking> chunking;
    // The application may yet change the source, as it may before it sets a user event.
    bool source_may_change = false;
    // Kernels share memory with the host, so a later one could read the target, or show that a read is complete.
    bool later_commands_could_show = false;
    bool is_awaited = false;
    // Until the transfer has ended.
    std::vector<Adoption::Use> uses;
    // The device's side, if the client can copy straight to and from that.
    std::byte* storage = nullptr;
  };

  explicit Transfers(Connection& connection) : connection_(connection) {}

  std::shared_ptr<Transfer> prepare(Direction direction, const HostRegion& host, Options options);

 private:
  friend class Transfer;

  bool awaits_data(const HostRegion& host);
  void count_destination(const HostRegion& host, int change);

  Connection& connection_;

  std::atomic<uint64_t> prepared_{0};

  std::mutex mutex_;
  // How many staged downloads have yet to fill the memory of each start and extent. They are kept apart by the bit
  // width
  // of the extent, so that a long one does not widen the search among short ones.
  std::map<int, std::map<std::pair<const std::byte*, size_t>, int>> destinations_;
};

}  // namespace calrun::shim::opencl
