#pragma once

#include <atomic>
#include <set>

#include "tests/cuda/driver/lanes.h"

namespace calrun::test_driver {

inline size_t device_memory() {
  static const size_t megabytes = std::strtoul(setting("CAL_TEST_CUDA_MEGABYTES").c_str(), nullptr, 10);
  return (megabytes != 0 ? megabytes : 1024) << 20;
}

constexpr int kMultiprocessors = 8;
constexpr int kMaxThreadsPerBlock = 1024;
constexpr int kMaxThreadsPerMultiprocessor = 2048;
constexpr int kMaxBlocksPerMultiprocessor = 32;
constexpr int kSharedPerBlock = 48 << 10;
constexpr int kSharedPerBlockOptIn = 227 << 10;
constexpr int kSharedPerMultiprocessor = 228 << 10;
constexpr int kReservedSharedPerBlock = 1 << 10;
constexpr int kPortableClusterSize = 8;
constexpr int kGreatestPriority = -5;
constexpr int kTextureAlignment = 512;
constexpr int kTexturePitchAlignment = 32;

struct Device {
  // Its place in the default order, whatever is visible.
  int index = 0;
  CUdevice ordinal = 0;
  int bus = 0;
  CUuuid uuid{};
  size_t used_memory = 0;
  Context* primary = nullptr;
  int primary_references = 0;
  // Set by a fault that the documentation says only a new process recovers from.
  CUresult lasting_fault = CUDA_SUCCESS;
};

Device& device_at(CUdevice ordinal);
int device_count();
std::string uuid_text(const CUuuid& uuid);

struct Stream;

// Never freed, so a plain pointer to one stays good.
struct Context : ObjectWith<CUcontext, CUDA_ERROR_INVALID_CONTEXT> {
  // What a reset discards.
  struct State {
    std::shared_ptr<Stream> legacy_stream;
    // Destroyed streams stay here until they have drained.
    std::vector<std::shared_ptr<Stream>> streams;
    std::shared_ptr<Lane> callback_lane;
    // From cuCtxWaitEvent.
    Marks barriers;
    std::set<const Context*> peers;
    std::map<CUlimit, size_t> limits;
    std::set<CUlimit> frozen_limits;
    CUfunc_cache cache_config = CU_FUNC_CACHE_PREFER_NONE;
    std::string printed;
    std::string failed_assertions;
    unsigned long long unique_id = 0;
    int exclusive_lock = -1;
    // The usage count, less the creator's one.
    int attachments = 0;
  };

  explicit Context(Device& its_device) : device(its_device) {}

  // Throws the sticky error, if there is one.
  Context& checked();
  void set_fault(CUresult code);
  // The ends of all work so far.
  Marks tails() const;
  // A synchronisation point: waits, then writes what kernels have printed.
  void wait_for(const Marks& marks);
  void synchronize() { wait_for(tails()); }

  Device& device;
  bool active = false;
  unsigned flags = 0;
  // Kernels read it without the lock.
  std::atomic<CUresult> fault = CUDA_SUCCESS;
  State state;
};

Context& new_context(Device& device);
// In any context.
bool has_unfinished_work();
// These three give an active context without a fault, or throw.
Context& current_context();
Context& usable_context(CUcontext handle);
Context& given_or_current_context(CUcontext handle);

}  // namespace calrun::test_driver
